#!lua flags=allow-oom
-- Gives Redis an installation's ID, unless it bears another.
-- args: id, take_over (an ID that may be replaced), is_archive_new
-- Answers the ID that Redis bears afterwards.

local cursors = key('all', 'cursors')
local borne = (records.get(cursors, 'installation') or {}).id
-- Whichever archive goes with a Redis that has had runs, it is not one that was never opened.
if not borne and args.is_archive_new and redis.call('HEXISTS', key('all', 'counts'), 'runs.submitted') == 1 then
  borne = 'unmarked'
end
if borne and (borne == args.id or borne ~= args.take_over) then return borne end
records.put(cursors, 'installation', {id = args.id})
return args.id
