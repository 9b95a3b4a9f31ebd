-- Raises alerts for operators, and keeps each entry's call baseline: the usual number of tool calls in its runs.

local ALERTS_KEPT = 10000
local MIN_SAMPLES, TIMES_USUAL, MIN_UNUSUAL_CALLS = 20, 5, 10

-- `about` has the tenant, and the `id` and `trace_id` of a run if there is one.
function alerts.raise(about, kind, message)
  redis.call(
    'XADD', key('all', 'alerts'), 'MAXLEN', '~', ALERTS_KEPT, '*',
    'kind', kind, 'message', message, 'tenant', about.tenant, 'run_id', about.id or '', 'trace_id', about.trace_id or ''
  )
  count('alerts.' .. kind)
end

local function baseline_of(run)
  local hash = key('all', 'habits')
  return records.get(hash, run.entry) or records.put(hash, run.entry, {samples = 0, calls = 0})
end

function alerts.update_baseline(run)
  local baseline = baseline_of(run)
  baseline.samples = math.min(baseline.samples + 1, 5 * MIN_SAMPLES)
  baseline.calls = baseline.calls + ((run.usage.tool_calls or 0) - baseline.calls) / baseline.samples
end

-- Raises one alert for a run that has made many times more tool calls than its entry's baseline.
function alerts.check_call_count(run, task)
  local calls = run.usage.tool_calls
  if run.is_unusual or calls < MIN_UNUSUAL_CALLS then return end
  local baseline = baseline_of(run)
  if baseline.samples < MIN_SAMPLES or calls <= TIMES_USUAL * baseline.calls then return end
  run.is_unusual = true
  local message = string.format('A run of %s has made %d tool calls, where %.1f are usual.', run.entry, calls, baseline.calls)
  journal.append(run, task, 'alert.raised', {kind = 'unusual_calls', message = message})
  alerts.raise(run, 'unusual_calls', message)
end
