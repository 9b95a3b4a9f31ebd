-- What operators are told: entries for the audit, alerts, and the tallies of a rollout.

local ALERTS_KEPT = 10000
local SAMPLES, TIMES_USUAL, LEAST_UNUSUAL = 20, 5, 10

-- `request` (JSON) holds the agent and the arguments. The entry is redacted on its way to the archive.
function oversight.audit(run, task, entry, request)
  entry.at = now
  if run then
    entry.run_id, entry.trace_id, entry.task = run.id, run.trace_id, task and task.id
    entry.user, entry.tenant = entry.user or run.user, run.tenant
  end
  redis.call('XADD', key('all', 'audit'), '*', 'entry', cjson.encode(entry), 'request', request or '')
end

function oversight.audit_call(run, task, call, reason, request)
  local entry = {kind = 'call', call = call.id, action = call.tool, ms = call.ms, error = reason}
  oversight.audit(run, task, entry, request)
  if run.rollout then oversight.note_trait(run, call, reason) end
end

-- `about` has the tenant, and the `id` and `trace_id` of a run if there is one.
function oversight.alert(about, kind, message)
  redis.call(
    'XADD', key('all', 'alerts'), 'MAXLEN', '~', ALERTS_KEPT, '*',
    'kind', kind, 'message', message, 'tenant', about.tenant, 'run_id', about.id or '', 'trace_id', about.trace_id or ''
  )
  count('alerts.' .. kind)
end

local function habit_of(run)
  local hash = key('all', 'habits')
  return records.get(hash, run.entry) or records.put(hash, run.entry, {samples = 0, calls = 0})
end

function oversight.learn_from(run)
  local habit = habit_of(run)
  habit.samples = math.min(habit.samples + 1, 5 * SAMPLES)
  habit.calls = habit.calls + ((run.usage.tool_calls or 0) - habit.calls) / habit.samples
end

function oversight.watch_calls(run, task)
  local calls = run.usage.tool_calls
  if run.is_unusual or calls < LEAST_UNUSUAL then return end
  local habit = habit_of(run)
  if habit.samples < SAMPLES or calls <= TIMES_USUAL * habit.calls then return end
  run.is_unusual = true
  local message = string.format('A run of %s has made %d tool calls, where %.1f are usual.', run.entry, calls, habit.calls)
  journal.append(run, task, 'alert.raised', {kind = 'unusual_calls', message = message})
  oversight.alert(run, 'unusual_calls', message)
end

-- This and the next are only for runs that count in a rollout's comparison.
function oversight.note_trait(run, call, reason)
  local code, trait = reason and reason.code, nil
  if code == 'tool_cut_off' or code == 'repeated_call' then
    trait = 'fuses'
  elseif code == 'forbidden' or code == 'denied' or code == 'policy_failed' or code == 'approval_denied'
    or code == 'unknown_tool' or code == 'depth_limit' then
    trait = 'denials'
  elseif call.status or not code then -- a call that was refused may bear any name
    trait = 'tool:' .. call.tool
  end
  if trait then run.traits[trait] = true end
end

function oversight.tally(run, status)
  if (records.get(key('all', 'cursors'), 'releases') or {}).rollout ~= run.rollout then return end
  local hash = key('all', 'rollout')
  local tally = records.get(hash, run.version) or records.put(hash, run.version, {runs_with = {}, sessions_with = {}})
  local function add(totals, name, amount) totals[name] = (totals[name] or 0) + amount end
  if status == 'cancelled' then return add(tally, 'cancelled', 1) end

  local seat = run.session_key and records.get(key('all', 'seats'), run.session_key) or {}
  local cost, spent, before = run.usage.cost_usd or 0, seat.cost or 0, seat.runs or 0
  seat.cost, seat.runs = spent + cost, before + 1
  add(tally, 'runs', 1)
  add(tally, 'sessions', before == 0 and 1 or 0)
  add(tally, 'cost', cost)
  add(tally, 'unpriced', run.usage.unpriced_calls and 1 or 0)
  add(tally, 'cost_by_cost', seat.cost ^ 2 - spent ^ 2)
  add(tally, 'cost_by_runs', seat.cost * seat.runs - spent * before)
  add(tally, 'runs_by_runs', seat.runs ^ 2 - before ^ 2)
  run.traits.failures = status == 'failed' or nil
  for trait in pairs(run.traits) do
    add(tally.runs_with, trait, 1)
    add(tally.sessions_with, trait, seat[trait] and 0 or 1)
    seat[trait] = true
  end
end
