-- Keeps count of the messages that were sent to a run, and of those that a model has read. A task's `steering` says what
-- an unread one means for it. Each scope counts for itself, from the first message that was unread when it began.

local function reader_of(run, task)
  local first = scopes.innermost(run, task)
  return first and first.own_scope or run
end

function steering.add(run, event)
  journal.append(run, nil, 'message.sent', event)
  run.sent = run.sent or {}
  table.insert(run.sent, run.seq)
end

-- Returns whether the task is not to start, since its Planner has yet to read a message.
function steering.holds_back(run, task)
  return run.sent and task.steering == 'skips' and not task.attempt and (reader_of(run, task).read or 0) < #run.sent
end

-- Returns whether a message has come since the task was claimed, which it must see before it goes on.
function steering.interrupts(run, task)
  return run.sent and task.steering and task.steering ~= 'skips' and (task.told or 0) < #run.sent
end

-- Returns the messages for a task's claim, and how many of them its agent or Planner has read.
function steering.for_claim(run, task)
  if not (run.sent and task.steering) then return nil end
  local reader, events = reader_of(run, task), {}
  for position = (reader.first or 0) + 1, task.told or 0 do table.insert(events, (journal.read(run, run.sent[position]))) end
  return {events = events, read = (reader.read or 0) - (reader.first or 0)}
end

-- Records that the task's model has answered a request that held every message of its claim.
function steering.mark_read(run, task)
  if task.steering ~= 'reads' or not task.told then return end
  run.read = math.max(run.read or 0, task.told)
  reader_of(run, task).read = task.told
end

-- Returns the numbers of the events whose messages no model has read, or nil if there are none.
function steering.unread(run)
  if run.sent and (run.read or 0) < #run.sent then return {unpack(run.sent, (run.read or 0) + 1)} end
end
