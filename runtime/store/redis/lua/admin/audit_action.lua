#!lua flags=allow-oom
-- Audits what a caller did or was refused.
-- args: op, entry, request (JSON)

if records.is_first_time() then audit.add(nil, nil, args.entry, args.request) end
return 'done'
