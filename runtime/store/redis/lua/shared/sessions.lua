-- Lets one run of a session work at a time: the one at the head of the session's queue (the key `line`). A run leaves
-- the queue when it ends or waits for a person, and joins its tail when it can go on.

function sessions.must_wait(run)
  if not run.session_key or run.status == 'waiting' then return false end
  return redis.call('LINDEX', key('line', run.session_key), 0) ~= run.id
end

function sessions.update_queue(run, wants_turn)
  if not run.session_key or wants_turn == (run.in_line or false) then return end
  local queue = key('line', run.session_key)
  run.in_line = wants_turn
  local is_new_head
  if wants_turn then
    -- A run that rejoins may have tasks that were set aside when it was last in the queue.
    is_new_head = redis.call('RPUSH', queue, run.id) == 1 and run.started
  else
    is_new_head = redis.call('LINDEX', queue, 0) == run.id
    redis.call('LREM', queue, 1, run.id)
  end
  local head = is_new_head and redis.call('LINDEX', queue, 0)
  if head then timers.set('turn', head, now) end
end
