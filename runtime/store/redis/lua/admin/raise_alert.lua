#!lua flags=allow-oom
-- Raises an alert on behalf of the supervisor. Returns 'done'.
-- args: op, about (the tenant, and any run's id and trace_id), kind, message

if records.is_first_time() then alerts.raise(args.about, args.kind, args.message) end
return 'done'
