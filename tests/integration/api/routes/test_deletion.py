"""Deleting sessions, runs and files, over HTTP on a local stack. The model is scripted."""

import contextlib
import subprocess

import pytest

from triga import Agent, App, Conflict, Context, File, NotFound, ask_user
from triga.runtime.settings import Settings
from triga.runtime.store.runs import scrubber
from triga.stack.local import start_stack
from triga.testing import ScriptedModel, call
from triga.tools.identity import Identity

sent = []


def report(ctx: Context) -> File:
    """Write a report."""
    ctx.files.save("draft.txt", "A draft on the wombat, which no event names.")
    return ctx.files.save("report.txt", "The report.")


def look() -> str:
    """Look something up."""
    return "A numbat."


def send() -> str:
    """Send a letter."""
    sent.append("letter")
    return "Sent."


def reply(prompt):
    wanted = prompt.text.split()[0]
    if wanted not in ("report", "look", "send", "ask_user") or prompt.results:
        return "Done."
    return call(wanted, **{"question": "Well?"} if wanted == "ask_user" else {})


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    app = App(Agent("desk", tools=[report, look, send, ask_user]), model=ScriptedModel(reply))
    settings = Settings(data=tmp_path_factory.mktemp("data"), redis=None, database=None, files=None)
    with pytest.MonkeyPatch.context() as patch, start_stack(app._blueprint, settings, inline=True) as stack:
        patch.setattr(scrubber, "GAP", 0)
        patch.setattr(scrubber, "_REST", 0)
        patch.setattr("triga.api.routes.deletion._SCRUB_PATIENCE", None)
        yield stack


@pytest.fixture
def ann(stack, request):
    return stack.client(Identity(user=request.node.name))


@pytest.fixture
def upload(ann, tmp_path):
    def upload(text="A file."):
        (tmp_path / "file.txt").write_text(text)
        return ann.upload(tmp_path / "file.txt")

    return upload


def fork_of(run):
    return run.fork(len(list(run.events()))).wait()


def is_kept(read, what):
    with contextlib.suppress(NotFound):
        read(what)
        return True
    return False


def test_a_session_takes_its_forks_and_its_own_files_and_leaves_no_word_on_disk(stack, ann, upload):
    own, shared, unused = upload("A scan of the wombat."), upload(), upload()
    first = ann.run("report on the wombat", input="wombat " * 20_000, session="s", files=[own, shared])
    saved = first.tasks()[0].calls[0].result
    fork_of(fork_of(first))
    other = ann.run("Another matter", files=[shared])
    stack.client(Identity(user="bob")).run(f"I have seen {own.id}")
    second = ann.run("look again", session="t")
    assert second.tasks()[0].calls[0].result == "A numbat."  # it is the last notice in its worker's inbox

    ann.delete_session("s")
    ann.delete_session("t")

    assert [run.id for run in ann.runs()] == [other.id]
    assert [is_kept(ann.download, file) for file in (own, saved, shared, unused)] == [
        False,
        False,
        True,
        True,
    ]
    stored = [path for path in stack.folder.path.rglob("*") if path.is_file() and path.name != "lock"]
    assert {"archive.db", "archive.db-wal"} < {path.name for path in stored}
    assert subprocess.run(["grep", "-lE", "wombat|numbat", *stored], capture_output=True).stdout == b""
    admin = stack.client().admin
    assert admin.audit(action="session.delete")[0].args == {"session": "t", "runs": [second.id]}
    assert admin.verify_audit().intact
    ann.delete_run(other)
    assert not is_kept(ann.download, shared)


def test_a_run_takes_its_forks_and_leaves_the_run_that_it_was_forked_from(ann, upload):
    first = ann.run("Go", files=[file := upload()])
    fork_of(fork := fork_of(first))
    ann.delete_run(fork.id)
    assert [run.id for run in ann.runs()] == [first.id] and is_kept(ann.download, file)
    with pytest.raises(NotFound):
        ann.delete_run(fork.id)


def test_only_the_owner_deletes(stack, ann, upload):
    run = ann.run("Go", session="s", files=[file := upload()])
    for scopes in ((), ("operator",), ("*",)):
        other = stack.client(Identity(user="bob", scopes=scopes))
        for delete, what in ((other.delete_run, run), (other.delete_file, file), (other.delete_session, "s")):
            with pytest.raises(NotFound):
                delete(what)
    other.delete_run(other.run(f"I have seen {file.id}"))
    assert is_kept(ann.get, run.id) and is_kept(ann.download, file)

    ann.delete_file(file)
    assert not is_kept(ann.download, file) and ann.run("Again", session="s").output == "Done."
    assert stack.client().admin.audit(action="file.delete")[0].args == {"file": file.id}


def test_what_has_not_ended_is_named_and_nothing_is_deleted(ann, upload):
    earlier, bystander = ann.run("Hello", session="s"), ann.run("Hello", files=[file := upload()])
    asking = ann.run("ask_user", session="s", files=[file])
    fork = asking.fork(1).wait()
    for delete, what, code in (
        (ann.delete_run, asking, "run_busy"),
        (ann.delete_run, earlier, "run_busy"),
        (ann.delete_session, "s", "session_busy"),
        (ann.delete_file, file, "file_in_use"),
    ):
        with pytest.raises(Conflict, match=f"triga cancel {fork.id}") as refusal:
            delete(what)
        assert refusal.value.code == code
    ann.delete_run(bystander)
    fork.cancel()
    with pytest.raises(Conflict, match=f"{asking.id} is waiting"):
        ann.delete_session("s")
    assert len(ann.runs()) == 3 and is_kept(ann.download, file)

    asking.cancel()
    ann.delete_session("s")
    assert ann.runs() == [] and not is_kept(ann.download, file)


def test_the_resend_of_a_deleted_run_does_nothing_again(ann):
    ann.delete_run(ann.run("send", idempotency_key="once"))
    with pytest.raises(NotFound, match="use a new key"):
        ann.run("send", idempotency_key="once")
    assert (sent, ann.runs()) == (["letter"], [])
