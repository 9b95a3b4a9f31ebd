"""What a session's next message finds there: files, an open question, or a run that waits."""

from io import BytesIO

import pytest
from support.in_process_runtime import Fake, down, texts_of

from triga import Agent, Approval, Conflict, Context, ask_user, call, tool
from triga.api.decisions import decide
from triga.control_plane.requests import RunRequest
from triga.tools.identity import LOCAL
from triga.tools.taint import Taint


@tool(effect="read")
def list_files(ctx: Context) -> str:
    """Name the files."""
    return " ".join(file.name for file in ctx.files)


@tool
def notify(text: str) -> str:
    """Tell the customer."""
    return "Told."


@tool(approval=Approval())
def refund(amount: int) -> str:
    """Refund an order."""
    return "Refunded."


def follow_the_goal(prompt):
    """The goal's first line names the calls to make, and the answer is all of their results."""
    steps = {
        "files": call("list_files"),
        "ask": call("ask_user", question=f"Question {len(prompt.results) + 1}?"),
        "notify": call("notify", text="Soon"),
        "refund": call("refund", amount=5),
    }
    left = [steps[word] for word in prompt.text.partition("\n")[0].split() if word in steps]
    return left[len(prompt.results)] if left[len(prompt.results) :] else " | ".join(["Done", *prompt.results])


@pytest.fixture
async def runtime(start_runtime):
    model = Fake(follow_the_goal)
    runtime = await start_runtime(Agent("clerk", tools=[list_files, ask_user, notify, refund]), model=model)
    runtime.model = model
    return runtime


def upload(runtime, name, untrusted=None):
    return runtime.store.files.of(LOCAL, Taint(untrusted)).save(name, BytesIO(b"content")).id


async def send(runtime, goal, key, **request):
    run = await runtime.service.submit(RunRequest(goal=goal, session="s", **request), key=key)
    return await runtime.wait(run.id)


async def test_a_session_keeps_its_files_in_redis_and_in_the_archive(runtime):
    first = upload(runtime, "a.txt")
    await runtime.run("x" * 70_000, session="s", files=[first])
    await runtime.archive()
    await runtime.run("hello", session="s", files=[upload(runtime, "b.txt")])

    run = await runtime.run("files", session="s", files=[upload(runtime, "c.txt")])
    assert (run.output, run.untrusted) == ("Done | c.txt b.txt a.txt", None)
    assert f"a.txt (id {first}), from an earlier message" in texts_of(runtime.model.requests[-2])[-1]
    assert (await runtime.run("files", session="t")).output == "Done | "

    runtime.store.blobs.remove(f"files/{first}")
    assert (await runtime.run("files", session="s")).output == "Done | c.txt b.txt"


async def test_an_earlier_file_keeps_its_taint_and_a_repeat_still_matches(runtime):
    before = await send(runtime, "files", "one")
    await runtime.run("hello", session="s", files=[upload(runtime, "a.txt", "an uploaded file")])
    assert (await send(runtime, "files", "one")).id == before.id

    run = await runtime.run("notify", session="s")
    assert "an uploaded file" in run.waiting_on[0].reason


async def test_the_next_message_answers_the_question_and_its_repeat_answers_no_other(runtime):
    asked = await send(runtime, "ask ask", "one")
    assert (await send(runtime, "ask ask", "one")).waiting_on == asked.waiting_on

    for _ in range(2):
        run = await send(runtime, "Monday", "two")
        assert (run.id, run.waiting_on[0].reason) == (asked.id, "Question 2?")
    with pytest.raises(Conflict, match="different request"):
        await send(runtime, "Tuesday", "two")

    assert (await send(runtime, "Noon", "three")).output == "Done | Monday | Noon"
    await runtime.archive()
    assert (await send(runtime, "Noon", "three")).id == asked.id
    assert (await runtime.sessions.read("s")).runs == [asked.id]


async def test_an_answer_brings_its_input_its_files_and_their_taint(runtime):
    await runtime.run("ask files notify", session="s", files=[upload(runtime, "a.txt")])
    bill = upload(runtime, "bill.txt", "an uploaded file")
    [approval] = (await runtime.run("Here", session="s", files=[bill], input={"week": 12})).waiting_on
    assert "an uploaded file" in approval.reason

    run = await runtime.wait((await decide(runtime.service, approval.id, "approve", None)).id)
    _, reply, files, _ = run.output.split(" | ")
    assert reply.startswith("Here") and "week" in reply and f"bill.txt (id {bill})" in reply
    assert files == "bill.txt a.txt"
    await runtime.archive()
    assert (await runtime.run("files", session="s")).output == "Done | bill.txt a.txt"


async def test_a_message_is_not_taken_for_the_reply_of_a_person_in_the_models_place(start_runtime):
    runtime = await start_runtime(Agent("clerk"), model=[Fake(down), "person"])
    first = await runtime.run("hello", session="s")
    assert (await runtime.run("Are you there?", session="s")).id != first.id
    assert (await runtime.service.get(first.id)).waiting_on == first.waiting_on


async def test_the_model_is_shown_a_run_that_waits_as_it_stood_when_its_own_began(runtime):
    [approval] = (await runtime.run("notify refund", session="s")).waiting_on
    [question] = (await runtime.run("ask", session="s")).waiting_on
    note, goal = texts_of(runtime.model.requests[-1])
    assert goal == "ask" and "The request: notify refund" in note
    assert "waits for a person to approve refund(" in note and "It has called notify(" in note

    await runtime.wait((await decide(runtime.service, approval.id, "approve", None)).id)
    await runtime.reply(question, "Yes")
    assert texts_of(runtime.model.requests[-1])[:2] == [note, goal]
    await runtime.run("hello", session="s")
    assert note not in texts_of(runtime.model.requests[-1])
