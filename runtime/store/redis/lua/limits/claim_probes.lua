#!lua flags=allow-oom
-- Claims the health probes that are due, and drops the breakers of idle endpoints. A lost reply skips one round.
-- args: addresses (those that the worker can probe), every (ms). Returns the tenants of each address that is due.

local IDLE, IDLE_WHILE_OPEN = 5 * 60000, 24 * 3600000

local hash, known, due = key('all', 'breakers'), {}, {}
for _, address in ipairs(args.addresses) do known[address] = true end

for _, id in ipairs(redis.call('HKEYS', hash)) do
  local breaker = cjson.decode(redis.call('HGET', hash, id))
  if now - breaker.used > (breaker.open and IDLE_WHILE_OPEN or IDLE) then
    redis.call('HDEL', hash, id)
  elseif known[breaker.address] and now - breaker.probed >= args.every then
    records.get(hash, id).probed = now
    due[breaker.address] = due[breaker.address] or {}
    table.insert(due[breaker.address], breaker.tenant)
  end
end
return due
