#!lua flags=no-writes
-- Returns a run's record, its open decisions and any `run.finished` event, or false if it is not in Redis.
-- args: run

local run = runs.get(args.run)
if not run then return false end
local open = {}
for position, decision in ipairs(run.decisions) do open[position] = decisions.describe(run, decision) end
return {run = run, decisions = open, finished = run.finished_seq and (journal.read(run, run.finished_seq))}
