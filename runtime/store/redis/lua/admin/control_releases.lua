#!lua flags=allow-oom
-- Changes which versions there are, and which of them take new goals.
-- args: op, action, version, body (JSON) or error, edition (of the files that a version does not cover),
--   staging (JSON), revision (of the rollout, as the caller saw it), alert (the supervisor acts by itself),
--   formerly (what an earlier Triga called the version that is started)
--   start      a service starts with it. It becomes current unless the last start had it too, so that a restart
--              undoes no deploy, or it is the code of a candidate that has not been promoted
--   keep       its body is stored, as when a one-off stack starts with it
--   visit      a one-off stack has it, and runs that a person lets continue go to it until a service starts
--   propose    it is to take goals once its workers are up: all, or with `staging` those of an audience
--   admit      they are
--   refuse     they cannot start
--   drop       it is forgotten, unless it has runs or may be given some
--   widen      the candidate has another `staging`
--   promote    it becomes current
--   roll_back  it takes no more goals, and `error` says why

if redis.call('EXISTS', key('done', args.op)) == 1 then return 'done' end
local bodies, cursors, staged = key('all', 'releases'), key('all', 'cursors'), key('all', 'rollout')
local state = records.get(cursors, 'releases') or records.put(cursors, 'releases', {})
local rollout = state.candidate and records.get(staged, 'rollout')
local action, version = args.action, args.version

if action == 'propose' and rollout then return 'rollout_under_way' end
if action == 'propose' and args.staging and version == state.current then return 'already_current' end
if args.revision and args.revision ~= state.revision then return 'changed' end
records.is_first_time()

local function release_of(name)
  return cjson.decode(redis.call('HGET', bodies, name or '') or '{}')
end

local function begin_rollout(staging)
  redis.call('DEL', staged)
  state.candidate, state.rollout, state.revision = version, args.op, args.op
  records.put(staged, 'rollout', {
    id = args.op, revision = args.op, version = version, baseline = state.current, state = 'active',
    started_at = now, staging = staging, in_place = release_of(version).in_place,
  })
end

-- The folder in which a candidate was written still holds it at a restart, and after its rollback too.
local function is_held_back()
  local last = records.get(staged, 'rollout')
  if not last or last.state == 'promoted' or (version ~= last.version and version ~= last.in_place) then return false end
  local current = release_of(state.current)
  return type(current.code) == 'table' or type(current.kept) == 'string' -- or nothing else could take goals
end

local function end_rollout(outcome, reason, is_unasked)
  rollout.state, rollout.reason, rollout.ended_at = outcome, reason, now
  state.candidate, state.rollout, state.revision = nil, nil, nil
  redis.call('UNLINK', key('all', 'seats'))
  if not is_unasked then return end
  local entry = {kind = 'action', user = 'supervisor', tenant = 'local', action = 'rollout.rollback', outcome = 'allowed'}
  audit.add(nil, nil, entry, cjson.encode({args = {version = rollout.version, reason = reason}}))
  alerts.raise(entry, 'rollback', 'Version ' .. rollout.version .. ' was rolled back. ' .. reason)
end

if args.body then redis.call('HSET', bodies, version, args.body) end
if action == 'start' then state.visitor, state.is_served = nil, true end
if action == 'keep' then state.is_served = nil end
if args.formerly and state.started == args.formerly .. args.edition then
  state.started = version .. args.edition
  if state.current == args.formerly and not rollout then state.current = version end
end
if action == 'start' and state.started ~= version .. args.edition and not is_held_back() then
  if rollout then end_rollout('rolled_back', 'The service was started with other code.', true) end
  state.started, state.current, state.next = version .. args.edition, version, nil
elseif action == 'visit' then
  state.visitor = version
elseif action == 'propose' then
  state.next, state.error = version, nil
  if args.staging then redis.call('HSET', staged, 'proposed', args.staging) else redis.call('HDEL', staged, 'proposed') end
elseif action == 'admit' and state.next == version then
  local staging = redis.call('HGET', staged, 'proposed')
  if staging then begin_rollout(staging) else state.current = version end
  state.next = nil
elseif action == 'refuse' and state.next == version then
  state.next, state.error = nil, args.error
elseif action == 'drop' and version ~= state.current and version ~= state.next and version ~= state.candidate then
  local has_runs = redis.call('HEXISTS', key('all', 'versions'), version) == 1
  if not has_runs and version ~= state.visitor then redis.call('HDEL', bodies, version) end
elseif action == 'widen' then
  rollout.staging, rollout.revision, state.revision = args.staging, args.op, args.op
elseif action == 'promote' then
  state.current = rollout.version
  end_rollout('promoted')
elseif action == 'roll_back' then
  end_rollout('rolled_back', args.error, args.alert)
end
return 'done'
