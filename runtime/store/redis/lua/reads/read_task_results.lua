#!lua flags=no-writes
-- Returns the `task.finished` event of each of the given tasks, all of which must have ended.
-- args: run, tasks

local run = runs.get(args.run)
local events = {}
for position, id in ipairs(run and args.tasks or {}) do
  events[position] = (journal.read(run, tasks.get(run, id).finished_seq))
end
return events
