#!lua flags=no-writes
-- Returns a batch of the records of runs in Redis, newest first.
-- args: before (a run's ID, or nothing), owner (or nothing, for everyone's), limit

local found, index = {}, args.owner and key('owned', args.owner) or key('all', 'runs')
local from = args.before and '(' .. args.before or '+'
for position, id in ipairs(redis.call('ZRANGE', index, from, '-', 'BYLEX', 'REV', 'LIMIT', 0, args.limit)) do
  found[position] = runs.get(id)
end
return found
