#!lua flags=no-writes
-- A run's record, its last event if it has ended, and its open decisions; or false.
-- args: run

local run = runs.get(args.run)
if not run then return false end
local open = {}
for position, decision in ipairs(run.decisions) do open[position] = decisions.describe(run, decision) end
return {run = run, decisions = open, finished = run.finished_seq and (journal.read(run, run.finished_seq))}
