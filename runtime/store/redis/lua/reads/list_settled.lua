#!lua flags=no-writes
-- Returns the records of runs that settled at least `age` ms ago.
-- args: age, limit

local found = {}
for position, id in ipairs(redis.call('ZRANGE', key('all', 'settled'), 0, now - args.age, 'BYSCORE', 'LIMIT', 0, args.limit)) do
  found[position] = runs.get(id)
end
return found
