#!lua flags=no-writes
-- Returns every worker, the depth and age of the given queues, the metric counters and the number of runs.
-- args: version, queues

-- The oldest comes last, so that each worker is left with the call that has been stopping for longest.
local stuck_for = {}
local stopping = redis.call('ZRANGE', key('all', 'stopping'), 0, -1, 'REV', 'WITHSCORES')
for index = 1, #stopping, 2 do
  stuck_for[string.match(stopping[index], '^%S+')] = (now - stopping[index + 1]) / 1000
end

local workers = {}
for position, text in ipairs(redis.call('HVALS', key('all', 'workers'))) do
  local worker = cjson.decode(text)
  worker.silent_for, worker.stuck_for = (now - worker.seen) / 1000, stuck_for[worker.id]
  worker.holds, worker.claimed = redis.call('SCARD', key('held', worker.id)), nil
  workers[position] = worker
end

local depths, ages = {}, {}
for _, queue in ipairs(args.queues) do
  local name = args.version .. '/' .. queue
  local head = redis.call('ZRANGE', key('queue', name), 0, 0)[1]
  depths[queue] = queues.depth(name)
  if head then
    local _, task, call = records.find(head)
    ages[queue] = (now - (call or task).queued_at) / 1000
  end
end

local counts, flat = {}, redis.call('HGETALL', key('all', 'counts'))
for index = 1, #flat, 2 do counts[flat[index]] = tonumber(flat[index + 1]) end
return {workers = workers, depths = depths, ages = ages, counts = counts, runs = redis.call('ZCARD', key('all', 'runs'))}
