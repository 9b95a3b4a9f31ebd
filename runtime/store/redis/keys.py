"""Every key and channel is `PREFIX:KIND:NAME`, and is built here for Python and Lua alike.

| Kind, name            | Type    | Holds |
|-----------------------|---------|-------|
| run, RUN              | hash    | the records of a run, its tasks, calls, notes and operation IDs |
| journal, RUN          | stream  | its events |
| queue, VERSION/QUEUE  | zset    | tasks or calls that wait for a worker |
| queue, rate/NAME      | zset    | those that wait for a rate |
| turns, as its queue   | hash    | each tenant's last place in it |
| bell, VERSION/QUEUE   | stream  | a hint that the queue has work |
| held, WORKER          | set     | what a worker has claimed |
| inbox, WORKER         | stream  | notices about what it has claimed |
| slots, POOL           | set     | a pool's running calls |
| submitted, KEY        | string  | the run of an idempotency key, until it expires |
| attempts, REQUEST     | string  | the keys that equal chat requests were given, for their retries |
| done, OPERATION       | string  | that a change which belongs to no run was made, for a minute |
| session, KEY          | set     | a session's runs that are not yet archived |
| line, KEY             | list    | those of them that want its turn |
| owned, OWNER          | zset    | one user's runs in Redis, by ID |
| decisions, TENANT     | zset    | one tenant's open decisions, by ID |
| all, releases         | hash    | each version that can be served |
| all, versions         | hash    | how many runs each has in Redis |
| all, rollout          | hash    | the latest rollout, and the tallies of its two versions |
| all, seats            | hash    | each session's version, while a rollout is under way |
| all, scale            | hash    | the bounds that operators have set on workers |
| all, tenants          | hash    | what each tenant has queued, spent and reserved |
| all, usage            | hash    | the last days' usage, by tenant, label, agent and model |
| all, rates            | hash    | the rates that operators have set |
| all, windows          | hash    | what has lately been taken of each rate |
| all, habits           | hash    | each entry's usual number of calls |
| all, revoked          | set     | API keys that were revoked |
| all, audit            | stream  | entries on their way to the archive |
| all, alerts           | stream  | the latest alerts |
| all, cursors          | hash    | the stores' IDs, current version, census, cursors, answering models |
| all, schedules        | hash    | how far each schedule has got |
| all, webhooks         | zset    | notices that runs owe, and when each is next tried |
| all, breakers         | hash    | the breaker of each tenant and model endpoint |
| all, runs             | zset    | every run in Redis, by ID |
| all, settled          | zset    | runs that are ready for the archive |
| all, decisions        | zset    | open decisions, by ID |
| all, timers           | zset    | what is due, and when |
| all, stopping         | zset    | calls that were told to stop, and when |
| all, workers          | hash    | each worker's record |
| all, counts           | hash    | totals for the metrics |
| all, format           | string  | the version of this layout |
| status, RUN           | channel | the run has ended, or waits |
| events, RUN           | channel | its journal grew |
| text, RUN             | channel | text deltas |
"""

PREFIX = "triga"

LUA = f"local function key(kind, name) return '{PREFIX}:' .. kind .. ':' .. name end\n"


def key(kind: str, name: str) -> str:
    return f"{PREFIX}:{kind}:{name}"
