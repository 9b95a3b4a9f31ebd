-- A scope is a workflow, or an agent or team that one has started, with all the work under it. It can be stopped while
-- its run goes on. Its first task's record holds its state, and each task lists the scopes that it is in, outermost first.

local NO_SCOPES = {}

local function scope_of(run, id)
  return tasks.get(run, id).own_scope
end

-- Puts a new task into the given scopes and, if it begins one, into its own.
function scopes.enter(run, task, within, begins_one)
  if not (within or begins_one) then return end
  task.scopes = {unpack(within or NO_SCOPES)}
  if begins_one then
    task.own_scope = {live = 0, position = run.tasks, first = run.read, read = run.read}
    table.insert(task.scopes, task.id)
  end
  scopes.count(run, task, 1)
end

function scopes.innermost(run, task)
  return task.scopes and task.scopes[1] and tasks.get(run, task.scopes[#task.scopes])
end

-- Counts a task, or a call of it, that begins or ends. An undo starts once nothing in its scope can write any more.
function scopes.count(run, task, change)
  for _, id in ipairs(task.scopes or NO_SCOPES) do
    local scope = scope_of(run, id)
    scope.live = scope.live + change
    local undo = scope.live == 0 and scope.undo and tasks.get(run, scope.undo)
    if undo and undo.status == 'pending' then tasks.enqueue(run, undo) end
  end
end

function scopes.note_undoable_write(run, task)
  for _, id in ipairs(task.scopes or NO_SCOPES) do scope_of(run, id).is_undoable = true end
end

-- Returns whether the run, or one of the task's scopes other than `except`, has been stopped.
function scopes.is_stopped(run, task, except)
  if run.stopping then return true end
  for _, id in ipairs(task.scopes or NO_SCOPES) do
    if id ~= except and scope_of(run, id).is_stopped then return true end
  end
  return false
end

-- Stops the scope that the task began: nothing more of it starts, and its tasks are cancelled.
function scopes.stop(run, first)
  local is_swept_already = scopes.is_stopped(run, first)
  first.own_scope.is_stopped = true
  if not is_swept_already then runs.start_sweep(run, first.own_scope.position) end
end
