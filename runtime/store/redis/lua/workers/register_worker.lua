#!lua flags=allow-oom
-- Enters a worker in the roster. Its ID is new, so a resend finds it there.
-- args: worker (id, queue, version, capacity, host, pid, born, has_alone_queue)

if not records.worker(args.worker.id) then
  args.worker.joined, args.worker.seen, args.worker.claims, args.worker.claimed = now, now, 0, {}
  records.put(key('all', 'workers'), args.worker.id, args.worker)
end
return 'done'
