#!lua flags=allow-oom
-- Overrides a rate, or without `rate` goes back to the app's. Whatever waits for it is looked at afresh.
-- args: name, rate

if args.rate then
  records.put(key('all', 'rates'), args.name, args.rate)
else
  redis.call('HDEL', key('all', 'rates'), args.name)
end
if queues.depth('rate/' .. args.name) > 0 then timers.set('rate', args.name, now) end
return 'done'
