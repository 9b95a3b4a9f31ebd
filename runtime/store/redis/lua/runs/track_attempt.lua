#!lua flags=allow-oom
-- Records that a caller has begun or left an attempt at a request that has no idempotency key. Equal requests share one
-- list, oldest first. Each has a generated key there, which its retries are given.
-- args: op, request, action ('begin' or 'leave'), number (0 unless it is a retry), key, ttl (ms), and for 'leave' the
--   run, which is paused unless a later attempt has begun
-- Returns {key, pause}, where any `pause` is the decision that holds the run for a retry.

local MAX_REQUESTS = 100
local name = key('attempts', args.request)
local requests = cjson.decode(redis.call('GET', name) or '[]')

local function newest(test)
  for position = #requests, 1, -1 do
    if test(requests[position]) then return requests[position] end
  end
end

local function add()
  if #requests == MAX_REQUESTS then table.remove(requests, 1) end
  table.insert(requests, {key = args.key, number = args.number})
  return requests[#requests]
end

-- Of several equal requests, a retry most likely belongs to one whose caller has left.
local function retried()
  return newest(function(each) return each.has_left and each.number < args.number end)
    or newest(function(each) return each.number < args.number end)
    or requests[#requests]
end

local function begin()
  local request = newest(function(each) return each.op == args.op end) or args.number > 0 and retried() or add()
  local run = request.pause and runs.get(request.run)
  if run and run.paused == request.pause then decisions.settle(run, decisions.find(run, run.paused), 'resume') end
  request.op, request.number, request.has_left, request.pause = args.op, args.number, nil, nil
  return {key = request.key}
end

local function leave()
  local request = newest(function(each) return each.key == args.key end) or add()
  if request.number ~= args.number then return {key = request.key} end
  local run = runs.get(args.run)
  if run and not (run.finished_at or run.stopping or run.paused) then
    decisions.pause(run)
    request.run, request.pause = run.id, run.paused
  end
  request.has_left = true
  return {key = request.key, pause = request.pause}
end

local answer = args.action == 'begin' and begin() or leave()
redis.call('SET', name, cjson.encode(requests), 'PX', args.ttl)
return answer
