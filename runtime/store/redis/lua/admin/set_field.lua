#!lua flags=allow-oom
-- Sets or deletes one field of the installation's own. It works in a full Redis, which more workers may empty.
-- args: hash, field, value (text, or nothing)

if args.value then
  redis.call('HSET', key('all', args.hash), args.field, args.value)
else
  redis.call('HDEL', key('all', args.hash), args.field)
end
return 'done'
