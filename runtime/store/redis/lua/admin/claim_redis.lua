#!lua flags=allow-oom
-- Stamps Redis with an installation's ID, unless it has another. Returns the ID that Redis has afterwards.
-- args: id, take_over (an ID that may be replaced), is_archive_new

local cursors = key('all', 'cursors')
local stamped = (records.get(cursors, 'installation') or {}).id
-- A Redis that has had runs cannot belong with an archive that was never opened.
if not stamped and args.is_archive_new and redis.call('HEXISTS', key('all', 'counts'), 'runs.submitted') == 1 then
  stamped = 'unmarked'
end
if stamped and (stamped == args.id or stamped ~= args.take_over) then return stamped end
records.put(cursors, 'installation', {id = args.id})
return args.id
