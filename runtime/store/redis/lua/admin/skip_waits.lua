#!lua flags=allow-oom
-- Moves the clock of each run that only sleeps on to its next timer. It reads every timer, so it is for the throwaway
-- stores of tests and replays.
-- args: op, run (to move only that one, even if it waits for a signal). Returns how many waits have ended.

if args.run and not records.is_first_time() then return 0 end
local skipped, ended = {}, 0
for _, timer in ipairs(redis.call('ZRANGE', key('all', 'timers'), 0, -1)) do
  local item, id = string.match(timer, '^wake (([^/]*).*)$')
  local run, task, call
  if item and (args.run or id) == id then run, task, call = records.find(item) end
  if run and skipped[id] == nil then
    local is_wanted = args.run or (waits.is_idle(run) and run.status ~= 'waiting')
    skipped[id] = is_wanted and math.max(0, call.wakes_at - now) or false
  end
  if run and skipped[id] then
    call.wakes_at, call.asked_at = call.wakes_at - skipped[id], call.asked_at - skipped[id]
    timers.set('wake', item, call.wakes_at)
    if call.wakes_at <= now then
      waits.expire(run, task, call)
      ended = ended + 1
    end
  end
end
return ended
