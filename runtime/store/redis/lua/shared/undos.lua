-- Has the writes of a workflow that did not succeed undone, by a task that outlasts the stop of its run.

-- Adds the undo of a workflow that is ending with `reason`, if it needs one. Of several workflows that end together,
-- only the outermost has one, so that all their writes are undone in one order.
function undos.begin(run, task, reason)
  local is_outermost = #task.scopes == 1 or not scopes.is_stopped(run, task, task.id)
  if run.keeps_writes or not (task.own_scope.is_undoable and is_outermost) then return end
  local id = task.id .. '.undo'
  local spec = {id = id, role = 'execute', agent = task.workflow, parent = task.id, is_workflow = true, undoes = task.id}
  local undo = tasks.add(run, {id = id, queue = 'execute', workflow = task.workflow, needs = {}, spec = spec}, {unpack(task.scopes, 1, #task.scopes - 1)})
  undo.undo_cause = reason or failure('cancelled', 'It was stopped.')
  undo.caller, undo.untrusted, task.caller = task.caller, task.untrusted, nil
  task.own_scope.undo, run.undoing = id, (run.undoing or 0) + 1
end

local function with_fault(cause, fault)
  return fault and failure(cause.code, cause.message .. ' ' .. fault) or cause
end

-- Returns the error for the workflow's caller: its own, with what went wrong in the undo.
function undos.finish(run, undo, status, reason)
  run.undoing = run.undoing > 1 and run.undoing - 1 or nil
  local fault = reason and reason.message or status ~= 'succeeded' and 'Its undo was stopped, so some of its writes may stand.'
  if fault then
    alerts.raise(run, 'undo_failed', 'Not all the writes of ' .. undo.workflow .. ' were undone. `triga undo` tries again.')
    run.error = run.error and with_fault(run.error, fault)
  end
  return with_fault(undo.undo_cause, fault)
end
