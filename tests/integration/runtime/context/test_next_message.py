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
async def rig(start):
    model = Fake(follow_the_goal)
    rig = await start(Agent("clerk", tools=[list_files, ask_user, notify, refund]), model=model)
    rig.model = model
    return rig


def upload(rig, name, untrusted=None):
    return rig.store.files.of(LOCAL, Taint(untrusted)).save(name, BytesIO(b"content")).id


async def send(rig, goal, key, **request):
    run = await rig.service.submit(RunRequest(goal=goal, session="s", **request), key=key)
    return await rig.wait(run.id)


async def test_a_session_keeps_its_files_in_redis_and_in_the_archive(rig):
    first = upload(rig, "a.txt")
    await rig.run("x" * 70_000, session="s", files=[first])
    await rig.archive()
    await rig.run("hello", session="s", files=[upload(rig, "b.txt")])

    run = await rig.run("files", session="s", files=[upload(rig, "c.txt")])
    assert (run.output, run.untrusted) == ("Done | c.txt b.txt a.txt", None)
    assert f"a.txt (id {first}), from an earlier message" in texts_of(rig.model.requests[-2])[-1]
    assert (await rig.run("files", session="t")).output == "Done | "

    rig.store.blobs.remove(f"files/{first}")
    assert (await rig.run("files", session="s")).output == "Done | c.txt b.txt"


async def test_an_earlier_file_keeps_its_mark_and_a_repeat_still_matches(rig):
    before = await send(rig, "files", "one")
    await rig.run("hello", session="s", files=[upload(rig, "a.txt", "an uploaded file")])
    assert (await send(rig, "files", "one")).id == before.id

    run = await rig.run("notify", session="s")
    assert "an uploaded file" in run.waiting_on[0].reason


async def test_the_next_message_answers_the_question_and_its_repeat_answers_no_other(rig):
    asked = await send(rig, "ask ask", "one")
    assert (await send(rig, "ask ask", "one")).waiting_on == asked.waiting_on

    for _ in range(2):
        run = await send(rig, "Monday", "two")
        assert (run.id, run.waiting_on[0].reason) == (asked.id, "Question 2?")
    with pytest.raises(Conflict, match="different request"):
        await send(rig, "Tuesday", "two")

    assert (await send(rig, "Noon", "three")).output == "Done | Monday | Noon"
    await rig.archive()
    assert (await send(rig, "Noon", "three")).id == asked.id
    assert (await rig.sessions.read("s")).runs == [asked.id]


async def test_an_answer_brings_its_input_its_files_and_their_mark(rig):
    await rig.run("ask files notify", session="s", files=[upload(rig, "a.txt")])
    bill = upload(rig, "bill.txt", "an uploaded file")
    [approval] = (await rig.run("Here", session="s", files=[bill], input={"week": 12})).waiting_on
    assert "an uploaded file" in approval.reason

    run = await rig.wait((await decide(rig.service, approval.id, "approve", None)).id)
    _, reply, files, _ = run.output.split(" | ")
    assert reply.startswith("Here") and "week" in reply and f"bill.txt (id {bill})" in reply
    assert files == "bill.txt a.txt"
    await rig.archive()
    assert (await rig.run("files", session="s")).output == "Done | bill.txt a.txt"


async def test_a_message_is_not_taken_for_the_reply_of_a_person_in_the_models_place(start):
    rig = await start(Agent("clerk"), model=[Fake(down), "person"])
    first = await rig.run("hello", session="s")
    assert (await rig.run("Are you there?", session="s")).id != first.id
    assert (await rig.service.get(first.id)).waiting_on == first.waiting_on


async def test_the_model_is_shown_a_run_that_waits_as_it_stood_when_its_own_began(rig):
    [approval] = (await rig.run("notify refund", session="s")).waiting_on
    [question] = (await rig.run("ask", session="s")).waiting_on
    note, goal = texts_of(rig.model.requests[-1])
    assert goal == "ask" and "The request: notify refund" in note
    assert "waits for a person to approve refund(" in note and "It has called notify(" in note

    await rig.wait((await decide(rig.service, approval.id, "approve", None)).id)
    await rig.reply(question, "Yes")
    assert texts_of(rig.model.requests[-1])[:2] == [note, goal]
    await rig.run("hello", session="s")
    assert note not in texts_of(rig.model.requests[-1])
