-- Tallies the runs of a rollout's two versions, for canary analysis. Only runs with a `rollout` come here.

function tallies.add_call(run, call, reason)
  local code, trait = reason and reason.code, nil
  if code == 'tool_cut_off' or code == 'repeated_call' then
    trait = 'fuses'
  elseif code == 'forbidden' or code == 'denied' or code == 'policy_failed' or code == 'approval_denied'
    or code == 'unknown_tool' or code == 'depth_limit' then
    trait = 'denials'
  elseif call.status or not code then -- a refused call may have any name that the model made up
    trait = 'tool:' .. call.tool
  end
  if trait then run.traits[trait] = true end
end

function tallies.add_run(run, status)
  if (records.get(key('all', 'cursors'), 'releases') or {}).rollout ~= run.rollout then return end
  local hash = key('all', 'rollout')
  local tally = records.get(hash, run.version) or records.put(hash, run.version, {runs_with = {}, sessions_with = {}})
  local function add(totals, name, amount) totals[name] = (totals[name] or 0) + amount end
  if status == 'cancelled' then return add(tally, 'cancelled', 1) end

  local session = run.session_key and records.get(key('all', 'seats'), run.session_key) or {}
  local cost, spent, before = run.usage.cost_usd or 0, session.cost or 0, session.runs or 0
  session.cost, session.runs = spent + cost, before + 1
  add(tally, 'runs', 1)
  add(tally, 'sessions', before == 0 and 1 or 0)
  add(tally, 'cost', cost)
  add(tally, 'unpriced', run.usage.unpriced_calls and 1 or 0)
  -- These sums over sessions give the variance of the cost. Each gets the change in this session's term.
  add(tally, 'cost_by_cost', session.cost ^ 2 - spent ^ 2)
  add(tally, 'cost_by_runs', session.cost * session.runs - spent * before)
  add(tally, 'runs_by_runs', session.runs ^ 2 - before ^ 2)
  run.traits.failures = status == 'failed' or nil
  for trait in pairs(run.traits) do
    add(tally.runs_with, trait, 1)
    add(tally.sessions_with, trait, session[trait] and 0 or 1)
    session[trait] = true
  end
end
