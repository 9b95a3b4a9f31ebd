#!lua flags=allow-oom
-- Opens a run's `version` decision or, without a reason, withdraws it. It is idempotent, and returns 'done'.
-- args: op, run, version (the one that cannot be served, if the caller knows), reason

local run = runs.get(args.run)
if not run or (args.version or run.version) ~= run.version then return 'done' end
if args.reason then versions.ask(run, args.reason) else versions.withdraw(run) end
return 'done'
