#!lua flags=no-writes
-- Returns {events, earlier}: a page of a conversation, newest first, and the event before it. False if the run is gone.
-- args: run, newest (the last event that is wanted), after (the last one before the wanted ones)

local PAGE = 500

local run = runs.get(args.run)
if not run then return false end
local events, earlier = journal.conversation(run, args.newest, args.after, PAGE)
return {events = events, earlier = earlier}
