#!lua flags=allow-oom
-- Adds an audit entry for what a caller did or was refused. Returns 'done'.
-- args: op, entry, request (JSON)

if records.is_first_time() then audit.add(nil, nil, args.entry, args.request) end
return 'done'
