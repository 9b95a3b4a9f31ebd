#!lua flags=allow-oom
-- Retires a worker, so that it is given no more work. Returns 'done'.
-- args: worker

local worker = records.worker(args.worker)
if worker then worker.retired = true end
return 'done'
