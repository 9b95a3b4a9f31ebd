#!lua flags=allow-oom
-- Drops the audit entries that are now archived, and saves the chain's last row, which reveals a truncated table.
-- args: ids, head (seq, hash). Returns 'done'.

local head = records.get(key('all', 'cursors'), 'audit')
if not head or head.seq < args.head.seq then records.put(key('all', 'cursors'), 'audit', args.head) end
if #args.ids > 0 then redis.call('XDEL', key('all', 'audit'), unpack(args.ids)) end
return 'done'
