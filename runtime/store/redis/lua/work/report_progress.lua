#!lua flags=allow-oom
-- Journals a running call's word on its progress.
-- args: op, item, fence, message

local run, task, call = records.find(args.item)
if not run then return 'gone' end

return records.once(run, function()
  if call.fence ~= args.fence or call.answered then return 'gone' end
  journal.append(run, task, 'tool.progress', {call = call.id, message = args.message})
  return 'done'
end)
