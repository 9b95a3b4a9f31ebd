#!lua flags=allow-oom
-- Enters a model's endpoint among those that have ever given a reply.
-- args: op, address

redis.call('HSET', key('all', 'cursors'), 'answered ' .. args.address, 'true')
return 'done'
