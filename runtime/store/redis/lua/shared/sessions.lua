-- A session's runs stand in a line, and the one at its head has the turn. A run leaves the line when it
-- ends or waits for a person, and joins its tail when it can go on.

function sessions.must_wait(run)
  if not run.session_key or run.status == 'waiting' then return false end
  return redis.call('LINDEX', key('line', run.session_key), 0) ~= run.id
end

function sessions.follow(run, wants_turn)
  if not run.session_key or wants_turn == (run.in_line or false) then return end
  local line = key('line', run.session_key)
  run.in_line = wants_turn
  local is_new_head
  if wants_turn then
    -- A run that comes back may have left tasks aside, when it last stood in the line.
    is_new_head = redis.call('RPUSH', line, run.id) == 1 and run.started
  else
    is_new_head = redis.call('LINDEX', line, 0) == run.id
    redis.call('LREM', line, 1, run.id)
  end
  local head = is_new_head and redis.call('LINDEX', line, 0)
  if head then timers.set('turn', head, now) end
end
