#!lua flags=allow-oom
-- Sends a workflow's run a signal, once for each key.
-- args: op, run, signal (as `waits.deliver` takes it), key and fingerprint (of a caller's key, and of the value)
-- Returns 'done', 'gone', 'ended', 'no_workflow', 'full', or 'conflict' if the key was used for another value.

local MAX_SIGNALS = 100000

local run = runs.get(args.run)
return records.once(run, function()
  local hash, receipt = key('run', run.id), args.key and 'receipt:' .. args.key
  local earlier = receipt and records.get(hash, receipt)
  if earlier then return earlier == args.fingerprint and 'done' or 'conflict' end
  if run.finished_at or run.stopping then return 'ended' end
  if not runs.is_workflow(run) then return 'no_workflow' end
  if (run.signals or 0) >= MAX_SIGNALS then return 'full' end
  if receipt then records.put(hash, receipt, args.fingerprint) end
  waits.deliver(run, args.signal)
  return 'done'
end)
