import pytest
from support.apps import desk_app

from triga.evals import add_case
from triga.testing import TestApp


@pytest.fixture(scope="module")
def desk():
    with TestApp(desk_app.app) as client:
        yield client


@pytest.fixture(scope="module")
def runs(desk, tmp_path_factory):
    ann, lead = desk.acting_as("ann", scopes=["refunds"]), desk.acting_as("lee", scopes=["lead"])
    letter = tmp_path_factory.mktemp("input") / "letter.txt"
    letter.write_text("Dear Sir")

    def decided(goal, by, *answer):
        run = ann.run(goal)
        by.decide(run.waiting_on[0], *answer)
        return run.wait()

    ann.run(f"Remember this. {desk_app.RULE}", session="chat")
    history = [{"role": "user", "text": desk_app.RULE}, {"role": "assistant", "text": "Noted."}]
    return {
        "edited": decided("Refund order 7", lead, "approve", {"amount": 250}),
        "denied": decided("Refund order 8", lead, "deny", "Too much"),
        "ticket": decided("Ticket", lead, "approve"),
        "mail": decided("Mail", lead, "approve"),
        "question": decided("Ask", ann, "reply", "Order 7"),
        "refused": ann.run("Close Bo's account"),
        "unscoped": desk.acting_as("bo").run("Refund order 8"),
        "delegated": ann.run("Delegate"),
        "secrets": ann.run(f"Enrol {desk_app.SECRETS[0]}", input={"password": desk_app.SECRETS[2]}),
        "session": ann.run("Check five orders", session="chat"),
        "paged": ann.run("Manual", session="chat"),
        "summarised": ann.run("Check five orders", entry="brief", history=history),
        "mapped": ann.run("Total the orders", entry="office"),
        "planned": ann.run("Total", entry="office", plan={"tasks": desk_app.PLAN, "inspect": False}),
        "files": ann.run("Stamp it", entry="post", files=[letter]),
        "looping": ann.run("Loop", limits={"turns": 3}),
        "broken": ann.run("Break"),
    }


@pytest.fixture(scope="module")
def cases(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    for name, run in runs.items():
        add_case(desk_app.app, run, folder, name=name, with_files=name == "files")
    return folder
