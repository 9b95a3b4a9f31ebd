#!lua flags=allow-oom
-- Sets when a webhook notice is next tried, unless it has been delivered. Returns 'done'.
-- args: notice, at

redis.call('ZADD', key('all', 'webhooks'), 'XX', args.at, args.notice)
return 'done'
