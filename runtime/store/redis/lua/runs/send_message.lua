#!lua flags=allow-oom
-- Sends a message to a run's agent or Planner. Its task leaves its worker at the next step, and is claimed with it.
-- args: op, run, event (JSON). Returns 'done', 'gone', 'ended', 'no_reader' or 'full'.

local MAX_MESSAGES = 1000

local run = runs.get(args.run)
return records.once(run, function()
  if run.finished_at or run.stopping then return 'ended' end
  if not run.is_steerable then return 'no_reader' end
  if run.sent and #run.sent >= MAX_MESSAGES then return 'full' end
  steering.add(run, args.event)
  return 'done'
end)
