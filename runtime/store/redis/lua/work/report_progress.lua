#!lua flags=allow-oom
-- Journals a running call's progress message. Returns 'done', or 'gone' if the call is answered or reassigned.
-- args: op, item, fence, message

local run, task, call = records.find(args.item)
return records.once(run, function()
  if call.fence ~= args.fence or call.answered then return 'gone' end
  journal.append(run, task, 'tool.progress', {call = call.id, message = args.message})
  return 'done'
end)
