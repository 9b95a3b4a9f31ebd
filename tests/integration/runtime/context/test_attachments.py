"""Images and PDFs on their way from a run's files and tools' results to the model."""

import base64
import json
from io import BytesIO

import pytest
from support.documents import image, opened, pdf, scan
from support.in_process_runtime import Fake, down
from support.model_events import calls
from support.model_server import ModelServer, refusal, says

from triga import (
    Agent,
    App,
    Context,
    ContextStrategy,
    File,
    Limits,
    Model,
    Redaction,
    Team,
    ask_user,
    call,
    read_document,
    tool,
    workflow,
)
from triga.errors import ModelError
from triga.evals import add_case, replay
from triga.runtime.schema.messages import PDF
from triga.testing import ScriptedModel, TestApp
from triga.tools.documents import images
from triga.tools.identity import LOCAL, Identity
from triga.tools.mcp.results import result_of


@tool(effect="read")
def draw(ctx: Context, number: int = 0) -> File:
    """Draw a chart."""
    return ctx.files.save(f"chart{number}.png", image("green", (1000, 750)))


@tool(effect="read")
def measure(photo: File) -> int:
    """Measure a photo."""
    return photo.size


@tool(effect="read")
def describe(id: str) -> dict:
    """Describe a file."""
    return {"id": id, "name": "a.png", "size": 1, "media_type": "image/png"}


def pay() -> str:
    """Pay."""
    return "paid"


def put(runtime, name="photo.png", content=None, *, owner=LOCAL, is_upload=False):
    return runtime.store.files.of(owner).save(name, BytesIO(content or image()), is_upload=is_upload).id


def attached(request):
    return [each for message in request.messages for each in message.attachments]


def seen(request):
    return [each.name for each in attached(request) if each.base64]


def told(request):
    return "\n".join(each.text for each in attached(request))


async def test_a_runs_files_and_a_tools_chart_are_shown_and_only_referenced(start_runtime, monkeypatch):
    decoded, read_image = [], images.read_image
    monkeypatch.setattr(images, "read_image", lambda *args: decoded.append(1) or read_image(*args))
    model = Fake(call("draw"), lambda prompt: [prompt.results[0]["name"], len(prompt.attachments)])
    runtime = await start_runtime(Agent("desk", tools=[draw]), model=model)
    files = [put(runtime, "no extension"), put(runtime, "a.png", pdf("Hello")), put(runtime, "a.csv", b"a,b")]
    run = await runtime.run(files=files)
    assert run.output == '["chart0.png", 3]' and len(decoded) == 2
    photo, report, chart = attached(model.requests[-1])
    assert (photo.media_type, report.media_type, report.read_bytes()) == ("image/png", PDF, pdf("Hello"))
    assert opened(chart.read_bytes()).getpixel((0, 0)) == (0, 128, 0)
    journal = str(await runtime.store.reader.journal(run.id))
    assert f"'files': {files[:2]}" in journal and photo.base64[:40] not in journal


async def test_an_mcp_results_image_is_shown(start_runtime):
    @tool(effect="read")
    async def screenshot(ctx: Context):
        """Stands for a server's tool, with the conversion that its results get."""

        async def save(name, content):
            return ctx.files.save(name, content)

        block = {"type": "image", "data": base64.b64encode(image()).decode(), "mimeType": "image/png"}
        return await result_of("screenshot", {"content": [{"type": "text", "text": "Here"}, block]}, save)

    model = Fake(call("screenshot"), "Seen")
    await (await start_runtime(Agent("desk", tools=[screenshot]), model=model)).run()
    assert seen(model.requests[-1]) == ["screenshot.png"]


@pytest.mark.parametrize(
    ("vision", "shows", "status"),
    [(True, True, "waiting"), (False, True, "succeeded"), (True, False, "succeeded")],
)
async def test_an_upload_taints_only_the_task_that_is_shown_it(start_runtime, vision, shows, status):
    agent = Agent("desk", tools=[pay, measure], context=ContextStrategy(files=shows))
    runtime = await start_runtime(agent, model=Fake(call("pay"), "Done", vision=vision))
    run = await runtime.run(files=[put(runtime, is_upload=True)])
    assert (run.status, run.untrusted) == (status, "an uploaded file" if status == "waiting" else None)


async def test_a_model_that_cannot_see_gets_a_pdfs_text_and_no_question_about_an_image(start_runtime):
    model = Fake("An answer", vision=False)
    runtime = await start_runtime(Agent("desk", tools=[pay, read_document]), model=model)
    run = await runtime.run(files=[put(runtime, "a.pdf", pdf("Rent is 900", "Signed"), is_upload=True)])
    assert run.untrusted and "[Page 1:]\nRent is 900\n[Page 2:]\nSigned" in told(model.requests.pop())
    for name, content, cause in [
        ("a.png", image(), "fake is not known to see images"),
        ("scan.pdf", scan(), "fake is not known to see images"),
        ("locked.pdf", pdf("Rent", password="x"), "needs a password"),
        ("a.jpg", b"<html>", "It is damaged"),
    ]:
        error = (await runtime.run(files=[put(runtime, name, content)])).error
        assert error.code == "file_not_shown" and error.message.startswith(name) and cause in error.message
    assert not model.requests


async def test_an_image_that_a_tool_could_use_is_left_to_a_model_that_cannot_see(start_runtime):
    model = Fake(lambda prompt: "FILE_NOT_SHOWN" if "colour" in prompt.text else "Which size?", vision=False)
    runtime = await start_runtime(Agent("desk", tools=[measure]), model=model)
    assert (await runtime.run("Resize it", files=[put(runtime)])).output == "Which size?"
    assert "you cannot see images" in told(model.requests[0]) and "FILE_NOT_SHOWN" in told(model.requests[0])
    assert (await runtime.run("Its colour?", files=[put(runtime)])).error.code == "file_not_shown"


async def test_a_chain_passes_an_image_to_the_model_that_sees_and_never_falls_back_to_a_guess(start_runtime):
    blind, seeing = Fake("A guess", name="blind", vision=False), Fake("Red", name="seeing")
    entries = Agent("a", model=[blind, seeing]), Agent("b", model=[Fake(down, name="down"), blind])
    runtime = await start_runtime(*entries)
    assert (await runtime.run(files=[put(runtime)])).output == "Red"
    assert "cannot be shown" in (await runtime.run(entry="b", files=[put(runtime)])).error.message
    assert not blind.requests


async def test_a_fallback_that_cannot_see_does_not_finish_what_a_seeing_model_began(start_runtime):
    chain = [Fake(call("pay"), down), Fake("A guess", "A guess", name="blind", vision=False)]
    runtime = await start_runtime(Agent("desk", tools=[pay]), model=chain)
    run = await runtime.run(files=[put(runtime)])
    assert run.error.code == "file_not_shown" and not chain[1].requests


async def test_a_servers_refusal_fails_only_the_run_that_needs_eyes(start_runtime):
    def answer(request):
        if b"image_url" in request.content:
            return refusal(500, "image input is not supported")
        return says("Drawn") if b"cannot see images" in request.content else calls("chat", "draw", "{}")

    async with ModelServer() as server:
        server.answer(answer)
        model = Model("compat:m", base_url=server.url, vision=True)
        runtime = await start_runtime(Agent("artist", tools=[draw]), Agent("critic"), model=model)
        assert (await runtime.run()).output == "Drawn" and len(server.requests) == 3
        error = (await runtime.run(entry="critic", files=[put(runtime)])).error
    assert error.code == "file_not_shown" and "image input is not supported" in error.message


async def test_a_refused_pdf_goes_as_pages_and_too_many_images_as_fewer(start_runtime):
    def picky(prompt):
        kinds = [each.media_type for each in prompt.attachments if each.base64]
        if PDF in kinds or len(kinds) > 1:
            raise ModelError("At most 1 image may be provided", code="model_cannot_see")
        return "Read"

    model = Fake(picky)
    runtime = await start_runtime(Agent("desk"), model=model)
    assert (await runtime.run(files=[put(runtime, "a.pdf", pdf("One", "Two"))])).output == "Read"
    assert [len(seen(request)) for request in model.requests] == [1, 2, 0]
    assert "[Page 2:]\nTwo" in told(model.requests[-1])


async def test_a_pdf_that_cannot_go_whole_goes_as_the_pages_that_fit(start_runtime):
    model = Fake("Read", window=8000)
    runtime = await start_runtime(Agent("desk"), model=model)
    await runtime.run(files=[put(runtime, "long.pdf", pdf(*["Some words on a line\n" * 50] * 40))])
    await runtime.run(files=[put(runtime, "restricted.pdf", pdf("Terms", password=""))])
    long, restricted = model.requests
    assert "Pages 10 to 40 do not fit" in told(long) and not seen(long)
    assert [each.media_type for each in attached(restricted)] == ["text/plain", "image/png"]


async def test_past_twenty_images_the_newest_are_shown_and_the_rest_are_named(start_runtime):
    model = Fake(call("draw"), "Done")
    runtime = await start_runtime(Agent("artist", tools=[draw]), Agent("critic"), model=model)
    files = [put(runtime, f"{number}.png") for number in range(25)]
    await runtime.run(files=files)
    assert seen(model.requests[-1]) == [*(f"{number}.png" for number in range(19)), "chart0.png"]
    assert "do not fit, and are not shown: 6." in told(model.requests[-1])
    assert "Send fewer files" in (await runtime.run(entry="critic", files=files)).error.message


async def test_images_count_towards_the_window_and_the_budget(start_runtime):
    script = [call("draw", number=1), call("draw", number=2), call("draw", number=3), "Done"]
    model, blind = Fake(*script, window=5000), Fake(*script, name="blind", window=5000, vision=False)
    frugal = Agent("frugal", limits=Limits(tokens=2000), model=Fake("Fine"))
    runtime = await start_runtime(
        *(Agent(each.name, tools=[draw], model=each) for each in (model, blind)), frugal
    )
    for entry in "fake", "blind":
        assert (await runtime.run("word " * 1200, entry=entry)).output == "Done"
    assert model.summaries and not blind.summaries and not any(map(seen, model.summaries))
    assert seen(model.requests[-1]) == ["chart3.png"]
    assert (await runtime.run(entry="frugal")).output == "Fine"
    run = await runtime.run(entry="frugal", files=[put(runtime, content=image(size=(1000, 1000)))])
    assert run.error.code == "budget_exceeded"


async def test_a_session_shows_an_image_once_until_it_is_deleted(start_runtime):
    model = Fake("Noted")
    runtime = await start_runtime(Agent("desk"), model=model)
    photo = put(runtime)
    await runtime.run(files=[photo], session="chat")
    await runtime.run("And now?", session="chat")
    assert [len(message.attachments) for message in model.requests[-1].messages] == [1, 0, 0]
    runtime.store.blobs.remove(f"files/{photo}")
    assert (await runtime.run("Still?", session="chat")).output == "Noted"
    assert not seen(model.requests[-1]) and "deleted" in told(model.requests[-1])


async def test_a_file_that_answers_a_question_is_shown(start_runtime):
    model = Fake(call("ask_user", question="A photo?"), "Thanks")
    runtime = await start_runtime(Agent("desk", tools=[ask_user]), model=model)
    run = await runtime.run(session="chat")
    await runtime.submit("Here", session="chat", files=[put(runtime)])
    await runtime.ended(run.id)
    assert seen(model.requests[-1]) == ["photo.png"]


async def test_another_users_file_looks_like_one_that_never_existed(start_runtime):
    def name_it(prompt):
        return [call("describe", id=prompt.text), call("helper", task=prompt.text)]

    model = Fake(desk=[name_it, "Done"], helper=["Nothing"])
    helper = Agent("helper", description="Helps.")
    runtime = await start_runtime(Agent("desk", tools=[describe, helper]), model=model)
    bo = Identity(user="bo", tenant="local")
    theirs = put(runtime, "salary.png", owner=bo)
    await runtime.run("Look", caller=bo, files=[theirs])  # so that this worker has the picture at hand
    model.requests.clear()
    await runtime.run(theirs)
    notes = {told(request) for request in model.requests[1:]}
    assert (
        len(model.requests) == 3
        and not any(map(seen, model.requests))
        and "salary" not in str(model.requests)
    )
    gone = "It has been deleted, or never existed. Never guess what it holds."
    assert notes == {f"[You are not shown the file {theirs}. {gone}]"}


async def test_masking_hides_a_pdfs_values_and_withholds_pictures(start_runtime):
    model = Fake("Read")
    runtime = await start_runtime(Agent("desk"), model=model, redaction=Redaction(towards_model=True))
    await runtime.run(files=[put(runtime, "a.pdf", pdf("Write to ann@example.com"))])
    assert "Write to <email_" in told(model.requests[0]) and not seen(model.requests[0])
    assert "cannot mask a picture" in (await runtime.run(files=[put(runtime)])).error.message


async def test_a_teams_tasks_get_the_files_that_they_name_or_need(start_runtime):
    def plan(prompt):
        first = prompt.attachments[0].id
        tasks = [
            {"id": "named", "agent": "artist", "instruction": f"Look at {first}"},
            {"id": "chart", "agent": "artist", "tool": "draw", "args": {}},
            {"id": "all", "agent": "artist", "instruction": "Compare", "needs": ["chart"]},
            {"id": "list", "agent": "artist", "tool": "listed", "args": {}},
            {"id": "each", "agent": "artist", "instruction": "Describe", "each": "list"},
        ]
        return {"tasks": tasks}

    @tool(effect="read")
    def listed(ctx: Context) -> list[str]:
        """List the files."""
        return [*(file.id for file in ctx.files), "nothing"]

    model = Fake("Fine", planner=[plan], inspector=[{"gaps": [], "answer": "Done"}])
    runtime = await start_runtime(
        Team("crew", [Agent("artist", description="Draws.", tools=[draw, listed])]), model=model
    )
    run = await runtime.run(files=[put(runtime, "a.png"), put(runtime, "b.png")])
    assert run.output == "Done"
    shown = {request.task: seen(request) for request in model.requests}
    assert sorted(shown.pop(id) for id in list(shown) if id.startswith("each")) == [[], ["a.png"], ["b.png"]]
    everything = ["a.png", "b.png", "chart0.png"]
    assert shown == {
        "plan.1": ["a.png", "b.png"],
        "named": ["a.png"],
        "all": everything,
        "inspect.1": everything,
    }


async def test_a_team_in_which_nobody_sees_fails_before_it_plans(start_runtime):
    model = Fake(vision=False)
    runtime = await start_runtime(Team("crew", [Agent("writer", description="Writes.")]), model=model)
    assert (await runtime.run(files=[put(runtime)])).error.code == "file_not_shown" and not model.requests


def names(prompt):
    return json.dumps([each.name for each in prompt.attachments if each.base64])


def test_a_handoff_a_fork_and_a_workflows_child_are_shown_the_file(start, tmp_path):
    expert = Agent("expert", model=ScriptedModel(names))
    desk = Agent("desk", handoffs=[expert], model=ScriptedModel(call("transfer_to_expert"), vision=False))

    @workflow
    async def review(flow) -> str:
        """Have a chart reviewed."""
        return await flow.run(expert, "Review it", input=await flow.call(draw))

    client = start(desk, review)
    (photo := tmp_path / "photo.png").write_bytes(image())
    run = client.run("Look", files=[photo])
    assert run.output == '["photo.png"]'
    reply = next(event for event in run.events() if event.type == "model.replied")
    assert run.fork(at=reply.seq).wait().output == '["photo.png"]'
    assert client.run(entry="review", files=[photo]).output == '["chart0.png"]'


@pytest.mark.parametrize("with_files", [False, True])
def test_a_golden_case_replays_a_run_that_an_image_tainted(with_files, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(image())
    app = App(Agent("desk", tools=[pay]), model=ScriptedModel(call("pay"), "Paid"))
    with TestApp(app) as client:
        run = client.run("Pay this", files=[photo])
        client.decide(run.waiting_on[0], "approve")
        add_case(app, run.wait(), tmp_path / "cases", with_files=with_files)
    [result] = replay(app, tmp_path / "cases")
    assert result.difference is None
