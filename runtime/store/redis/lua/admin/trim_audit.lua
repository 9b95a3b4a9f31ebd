#!lua flags=allow-oom
-- Drops the entries that the archive now holds, and remembers its last row, by which a cut-off end shows.
-- args: ids, head (seq, hash)

local head = records.get(key('all', 'cursors'), 'audit')
if not head or head.seq < args.head.seq then records.put(key('all', 'cursors'), 'audit', args.head) end
if #args.ids > 0 then redis.call('XDEL', key('all', 'audit'), unpack(args.ids)) end
return 'done'
