#!lua flags=allow-oom
-- Sets or deletes one field of an installation-wide hash. Unlike a plain HSET it works in a full Redis, so that workers
-- can still be added to drain it. Returns 'done'.
-- args: hash, field, value (text, or nothing to delete the field)

if args.value then
  redis.call('HSET', key('all', args.hash), args.field, args.value)
else
  redis.call('HDEL', key('all', args.hash), args.field)
end
return 'done'
