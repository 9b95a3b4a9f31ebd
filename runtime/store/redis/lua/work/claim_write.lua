#!lua flags=allow-oom
-- Pairs a call with an equal write of an earlier attempt. Each write stands for one call of an attempt,
-- so that work which asks for it twice is not told that it was made twice. Asking again gives the same one.
-- args: op, item (the call), attempt, writes (their IDs)
-- Answers the position of the write, or 0 if none is left.

local run = records.find(args.item)
for position, id in ipairs(run and args.writes or {}) do
  local hash, field = key('run', run.id), 'claim:' .. args.attempt .. ' ' .. id
  if (records.get(hash, field) or records.put(hash, field, args.item)) == args.item then return position end
end
return 0
