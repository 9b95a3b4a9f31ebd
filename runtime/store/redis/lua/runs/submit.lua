#!lua
-- Creates a run and its first tasks, unless its idempotency key has a run already. This is the only change that a full
-- Redis refuses, since runs that were accepted must be able to end.
-- args: run (its fixed fields), key, key_ttl, is_callers_key, fingerprint, submitted (JSON), files (JSON), tasks,
--   max_queued, room, untrusted, launched (the service's own version, which is current until another is), pinned (any version
--   that is still served will do), revision (of the rollout that chose the version), by_default (the request names no
--   entry, so a repeat may get another version's default), sent_at (when a goal stream was given it), map (of
--   the partitions), only_if_known (the key or the session would have been here before the map last changed), signals
--   and messages (that a fork takes over)
-- Returns {id, run}; {id, conflict} for a known key; {superseded, pinned_version} to route again; {full}; {map} if the
--   caller's is outdated; or {unknown}.

local refusal = partitions.refuse_outdated(args.map)
if refusal then return refusal end

local earlier = redis.call('GET', key('submitted', args.key))
if earlier then
  earlier = cjson.decode(earlier)
  local is_same_entry = earlier.entry == args.run.entry or (earlier.by_default and args.by_default)
  return {id = earlier.id, conflict = earlier.fingerprint ~= args.fingerprint or not is_same_entry}
end

local claimed = args.is_callers_key and shares.apply() and redis.call('GET', key('claimed', args.key))
if claimed and claimed ~= args.fingerprint then return {conflict = true} end

-- A resend may have outlasted its key, or follow a first try that failed halfway.
if redis.call('EXISTS', key('run', args.run.id)) == 1 then return {id = args.run.id} end

local has_session = args.run.session_key and redis.call('EXISTS', key('session', args.run.session_key)) == 1
if args.only_if_known and not has_session then return {unknown = true} end

local releases = args.launched and (records.get(key('all', 'cursors'), 'releases') or {})
local version = args.run.version
if releases then
  local is_served = version == (releases.current or args.launched) or version == releases.candidate
    or args.pinned and redis.call('HEXISTS', key('all', 'releases'), version) == 1
  if not is_served or (not args.pinned and args.revision ~= releases.revision) then return {superseded = true} end
end
local session = args.run.rollout and args.run.session_key
local pin = session and records.get(key('all', 'seats'), session)
if pin and pin.version ~= version then return {superseded = true, pinned_version = pin.version} end
-- Up to an even part of the quota needs no word from the other partitions. Past that, the caller counts what they leave.
if budgets.tenant(args.run).queued >= (args.room or math.floor(args.max_queued / partitions.map().count)) then return {full = true} end

if session and not pin then records.put(key('all', 'seats'), session, {version = version}) end
if args.run.rollout then args.run.traits = {} end
local run = runs.create(args.run)
run.created_at, run.seq, run.tasks, run.active, run.unsettled, run.decided = now, 0, 0, 0, 0, 0
local restore = args.sent_at and records.get(key('all', 'cursors'), 'restore')
if restore and args.sent_at <= restore.at then run.restored_at = 0 end -- it may have had a run that the backup lacks
run.usage, run.decisions, run.parts = {}, {}, {}
redis.call('HSET', key('run', run.id), 'files', args.files)
local receipt = {id = run.id, fingerprint = args.fingerprint, entry = run.entry, by_default = args.by_default}
records.save_receipt(receipt)
if run.session_key then redis.call('SADD', key('session', run.session_key), run.id) end
journal.append(run, nil, 'run.submitted', args.submitted)
tasks.create(run, args.tasks, args.untrusted)
for _, signal in ipairs(args.signals) do waits.deliver(run, signal) end
for _, event in ipairs(args.messages) do steering.add(run, event) end
count('runs.submitted')
return {id = run.id, run = run}
