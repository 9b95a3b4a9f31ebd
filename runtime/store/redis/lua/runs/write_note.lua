#!lua flags=allow-oom
-- Sets a note of the run, or deletes it if the text is empty. A call does so once, however often it is attempted, so a
-- late attempt cannot undo what another call has written since.
-- args: item (the call), note (its name), text, untrusted, max_notes. Returns 'done', 'full' or 'gone'.

local run, _, call = records.find(args.item)
if not run then return 'gone' end
if call.noted then return 'done' end
if call.answered then return 'gone' end

local hash = key('run', run.id)
local names = records.get(hash, 'notes') or records.put(hash, 'notes', {})
if args.text == '' then
  names[args.note] = nil
  redis.call('HDEL', hash, 'note:' .. args.note)
else
  local total = 0
  for _ in pairs(names) do total = total + 1 end
  if total >= args.max_notes and not names[args.note] then return 'full' end
  names[args.note] = args.untrusted or ''
  redis.call('HSET', hash, 'note:' .. args.note, args.text)
end
call.noted = true
return 'done'
