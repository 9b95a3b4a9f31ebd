#!lua flags=allow-oom
-- Gives a fork the notes that the original run had at the fork point. Only the first request counts. Returns 'done'.
-- args: op, run, notes (each with name, text and untrusted)

local run = runs.get(args.run)
if not run or run.has_inherited_notes then return 'done' end
run.has_inherited_notes = true
local hash = key('run', run.id)
local names = records.get(hash, 'notes') or records.put(hash, 'notes', {})
for _, note in ipairs(args.notes) do
  names[note.name] = note.untrusted
  redis.call('HSET', hash, 'note:' .. note.name, note.text)
end
return 'done'
