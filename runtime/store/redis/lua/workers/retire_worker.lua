#!lua flags=allow-oom
-- From now on a worker is given no work.
-- args: worker

local worker = records.worker(args.worker)
if worker then worker.retired = true end
return 'done'
