-- Loads and saves records, which are small JSON objects in Redis hashes. A script changes them as tables, and `commit`
-- writes those that differ. Payloads are never decoded here, since cjson would turn [] into {}.

local BATCH, MAX_ARGUMENTS = 50, 1000

local records, journal, dispatch, timers, runs, tasks, calls, decisions = {}, {}, {}, {}, {}, {}, {}, {}
local sessions, queues, rates, budgets, fan_outs, versions = {}, {}, {}, {}, {}, {}
local audit, alerts, tallies, damage, partitions, shares = {}, {}, {}, {}, {}, {}
local scopes, undos, waits, steering = {}, {}, {}, {}

-- The library outlives a script, so all that belongs to one script is here, and is set anew by `records.begin`.
local args, now, is_change, loaded, touched, known_map

-- `now` is in milliseconds. Unless it is passed in, it is Redis's own, which all nodes share.
function records.begin(may_write, route, json, time)
  use_route(route)
  args, now, is_change, loaded, touched, known_map = cjson.decode(json), tonumber(time), may_write, {}, {}, nil
  if not now then
    local clock = redis.call('TIME')
    now = clock[1] * 1000 + math.floor(clock[2] / 1000)
  end
end

-- Lua, cjson and `redis.call` all write a number as a float, which is slower than this.
local function digits(number)
  return string.format('%d', number)
end

-- Reports a change that `schema/records.py` does not declare, which is a bug in a script. The change goes on,
-- since Redis cannot undo what the script has written so far, and half a change would damage the run.
local function report(fault)
  alerts.raise({tenant = 'local'}, 'store_bug', 'Please report this fault in Triga: ' .. fault .. '.')
end

function records.check_fields(kind, record)
  local declared = FIELDS[kind]
  for name in pairs(record) do
    if not declared[name] then report('a ' .. kind .. ' has the undeclared field ' .. name) end
  end
end

function records.check_move(kind, from, to)
  if from ~= to and not (TRANSITIONS[kind][from] or {})[to] then
    report('a ' .. kind .. ' moved from ' .. from .. ' to ' .. to)
  end
end

local IS_BUSY = {queued = true, running = true}

-- This is the only way in which the status of a run, a task or a call changes.
function records.move(kind, record, status)
  records.check_move(kind, record.status or 'new', status)
  if kind ~= 'run' and IS_BUSY[status] ~= IS_BUSY[record.status] then
    local run = touched[string.match(record.item, '^[^/]*')].run
    run.busy = run.busy and run.busy + (IS_BUSY[status] and 1 or -1)
  end
  record.status = status
end

-- Returns what a text encodes, or nil if it is not JSON, or lacks what a record of the given kind must have.
function records.decode(text, kind)
  local is_json, record = pcall(cjson.decode, text)
  if not is_json or record == cjson.null then return nil end
  if not kind then return record end
  if type(record) ~= 'table' then return nil end
  for name, wanted in pairs(REQUIRED[kind]) do
    if type(record[name]) ~= wanted then return nil end
  end
  if not STATES[kind] or STATES[kind][record.status] then return record end
end

-- Returns a record, or nil. `kind` is given for a run, a task or a call, whose fields are checked. A damaged record of a
-- run is an error. One that all runs share counts as missing and is begun anew, or it would fail them all.
function records.get(hash, field, kind)
  local fields = loaded[hash] or {}
  loaded[hash] = fields
  if not fields[field] then
    local stored = redis.call('HGET', hash, field)
    if not stored then return nil end
    local record = records.decode(stored, kind)
    if type(record) ~= 'table' and string.find(hash, key('all', ''), 1, true) == 1 then
      if is_change and redis.call('HDEL', hash, field) == 1 then
        alerts.raise({tenant = 'local'}, 'store_damaged', 'A damaged record in ' .. hash .. ' was dropped.')
      end
      return nil
    end
    if record == nil then error('the record ' .. field .. ' cannot be read', 0) end
    fields[field] = {stored = stored, record = record, kind = kind}
  end
  return fields[field].record
end

function records.put(hash, field, record, kind)
  loaded[hash] = loaded[hash] or {}
  loaded[hash][field] = {record = record, kind = kind}
  return record
end

function records.commit()
  for hash, fields in pairs(loaded) do
    local changes = {}
    for field, entry in pairs(fields) do
      local is_json, text = pcall(cjson.encode, entry.record)
      if not is_json then -- it holds a number such as infinity
        damage.mark(string.match(hash, '[^:]*$'), text)
        text = 'null'
      end
      if text ~= entry.stored then
        if entry.kind then records.check_fields(entry.kind, entry.record) end
        local last = #changes
        changes[last + 1], changes[last + 2] = field, text
      end
    end
    for first = 1, #changes, MAX_ARGUMENTS do
      redis.call('HSET', hash, unpack(changes, first, math.min(#changes, first + MAX_ARGUMENTS - 1)))
    end
  end
end

-- Runs `change` once per operation ID, so a resend gets the first answer. Returns 'gone' if there is no run.
function records.once(run, change)
  if not run then return 'gone' end
  local hash, field = key('run', run.id), 'op:' .. args.op
  return records.get(hash, field) or records.put(hash, field, change())
end

-- Records the operation ID of a change that belongs to no run, and returns false for a resend.
function records.is_first_time()
  return redis.call('SET', key('done', args.op), '', 'NX', 'PX', 60000)
end

-- Stores the receipt of `args.key`. A caller's own key is also listed, since a backup cannot scan for keys.
-- Those all live equally long, which is what lets each one trim the list.
function records.save_receipt(receipt)
  redis.call('SET', key('submitted', args.key), cjson.encode(receipt), 'PX', args.key_ttl)
  if not args.is_callers_key then return end
  local oldest, expires_at = digits(now - args.key_ttl), digits(now + args.key_ttl)
  redis.call('XADD', key('all', 'receipts'), 'MINID', '~', oldest, '*', 'key', args.key, 'until', expires_at)
end

-- Returns the IDs of all workers in order, even those whose record is missing.
function records.worker_ids()
  local ids, is_listed = redis.call('HKEYS', key('all', 'workers')), {}
  for _, id in ipairs(ids) do is_listed[id] = true end
  for _, id in ipairs(redis.call('HKEYS', key('all', 'joined'))) do
    if not is_listed[id] then table.insert(ids, id) end
  end
  table.sort(ids)
  return ids
end

-- Returns a worker's record, or nil. A damaged one is restored from the copy that was made when the worker joined, or
-- else as that of a worker out of reach. It is retired, since the numbers of its requests are lost.
function records.worker(id)
  local hash = key('all', 'workers')
  loaded[hash] = loaded[hash] or {}
  if loaded[hash][id] then return loaded[hash][id].record end
  local stored = redis.call('HGET', hash, id)
  local worker = records.decode(stored, 'worker')
  if not worker then
    local copy = redis.call('HGET', key('all', 'joined'), id)
    if not (stored or copy) then return nil end
    worker = records.decode(copy, 'worker') or {
      id = id, queue = '', version = '', capacity = 1, host = '', pid = 0, born = '', has_alone_queue = false,
      joined = now, claims = 0, claimed = {},
    }
    worker.seen, worker.retired = now, true
    alerts.raise({tenant = 'local'}, 'store_damaged', 'The record of worker ' .. id .. ' is damaged. It is replaced.')
  end
  loaded[hash][id] = {stored = stored, record = worker}
  return worker
end

-- Returns the run, task and call that an item names: RUN, RUN/TASK or RUN/TASK/CALL.
function records.find(item)
  local run_id, task_id, call_id = string.match(item, '^([^/]*)/?([^/]*)/?([^/]*)$')
  local run = runs.get(run_id)
  if not run or task_id == '' then return run end
  local task = tasks.get(run, task_id)
  local call = task and call_id ~= '' and calls.get(run, task, call_id) or nil
  if not task or (call or task).item ~= item then error('the record of ' .. item .. ' is missing', 0) end
  return run, task, call
end

local function failure(code, message)
  return {code = code, message = message}
end

local function remove_from(list, wanted)
  for position, each in ipairs(list) do
    if each == wanted then return table.remove(list, position) end
  end
end

local function count(name, amount)
  redis.call('HINCRBY', key('all', 'counts'), name, digits(amount or 1))
end
