-- Hands tasks and calls to workers: queues them, assigns them under a fence, and sends notices about them.

local ALONE_AFTER, GIVE_UP_AFTER = 2, 3

local function kind_of(work)
  return work.tool and 'call' or 'task'
end

local function queue_of(run, work)
  return run.version .. '/' .. work.queue .. (work.alone and ':alone' or '')
end

-- Work that was twice in a process that died runs alone, so that its third try spares its neighbours.
function dispatch.enqueue(run, work)
  local name = queue_of(run, work)
  records.move(kind_of(work), work, 'queued')
  queues.add(name, run, work, work.core)
  -- A worker that left work in the queue comes back for it unasked.
  if queues.depth(name) == 1 then
    redis.call('XADD', key('bell', name), 'MAXLEN', 1, '*', 'ring', '')
    redis.call('PEXPIRE', key('bell', name), 60000)
  end
end

-- Returns false once the work has been given up on.
function dispatch.strike(work, worker)
  work.strikes = (work.strikes or 0) + 1
  work.alone = (worker.has_alone_queue and work.strikes >= ALONE_AFTER) or nil
  return work.strikes < GIVE_UP_AFTER
end

function dispatch.assign(work, worker_id, fence)
  records.move(kind_of(work), work, 'running')
  work.worker, work.fence, work.attempt = worker_id, fence, (work.attempt or 0) + 1
  redis.call('SADD', key('held', worker_id), work.item)
end

function dispatch.unassign(work)
  redis.call('SREM', key('held', work.worker), work.item)
  work.worker, work.fence = nil, nil
end

-- `kind` is 'event' (a call's result), 'stop' (end it and report) or 'drop' (it is no longer yours).
function dispatch.notify(work, kind, event)
  redis.call('XADD', key('inbox', work.worker), '*', 'fence', work.fence, 'kind', kind, 'event', event or '')
end

-- Offers a worker's queue to `take`, item by item, until the worker or `room` is full. A worker
-- numbers its claims: a resend gets the same work, and an overtaken one gets none.
function dispatch.claim(room, take, describe)
  local worker = records.worker(args.worker)
  if not worker then return {claims = {}, backlog = 0} end
  local queue = worker.version .. '/' .. worker.queue
  if args.number > worker.claims and not worker.retired then
    worker.claims, worker.claimed = args.number, {}
    for _ = 1, BATCH do
      if #worker.claimed >= room then break end
      local run, task, call = queues.pop(queue)
      if not run then break end
      local fence = args.op .. '.' .. (#worker.claimed + 1)
      if take(fence, run, task, call) then table.insert(worker.claimed, (call or task).item) end
    end
  end
  local claims = {}
  for index, item in ipairs(args.number == worker.claims and worker.claimed or {}) do
    local run, task, call = records.find(item)
    if run and (call or task).fence == args.op .. '.' .. index then
      table.insert(claims, describe(run, task, call))
    end
  end
  return {claims = claims, backlog = queues.depth(queue)}
end
