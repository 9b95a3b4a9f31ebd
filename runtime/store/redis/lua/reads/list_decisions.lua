#!lua flags=no-writes
-- Returns a batch of open decisions, those of the oldest run first.
-- args: after (a decision's ID, or nothing), tenant (or nothing, for all tenants), limit

local found, index = {}, args.tenant and key('decisions', args.tenant) or key('all', 'decisions')
local from = args.after and '(' .. args.after or '-'
for position, id in ipairs(redis.call('ZRANGE', index, from, '+', 'BYLEX', 'LIMIT', 0, args.limit)) do
  local run = runs.get(string.match(id, '^[^.]+'))
  found[position] = decisions.describe(run, decisions.find(run, id))
end
return found
