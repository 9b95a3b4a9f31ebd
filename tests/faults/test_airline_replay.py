"""Real support conversations, replayed through sessions under kills. The model is the recording."""

from support.airline_replay import check_every_conversation, needs_recordings


@needs_recordings
async def test_every_conversation_replays_to_its_transcript_though_a_worker_is_killed_in_each(start_runtime):
    await check_every_conversation(start_runtime, deadly=True)
