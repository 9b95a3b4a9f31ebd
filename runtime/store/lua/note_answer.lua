#!lua flags=allow-oom
-- Enters a model's endpoint among those that have ever given a reply.
-- args: op, address

redis.call('SADD', key('all', 'answered'), args.address)
return 'done'
