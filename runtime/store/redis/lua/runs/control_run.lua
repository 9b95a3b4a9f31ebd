#!lua flags=allow-oom
-- Stops, pauses or resumes a run. Asking for what is so already changes nothing.
-- args: op, run, action ('stop' with status and error, 'pause' or 'resume'), by
-- Answers 'done', or 'ended' if it is too late.

local run = runs.get(args.run)
if not run then return 'ended' end

return records.once(run, function()
  if run.finished_at or run.stopping then return 'ended' end
  if args.action == 'stop' then
    runs.stop(run, args.status, args.error)
  elseif args.action == 'pause' and not run.paused then
    decisions.pause(run)
  elseif args.action == 'resume' and run.paused then
    decisions.settle(run, decisions.find(run, run.paused), 'resume', args.by)
  end
  return 'done'
end)
