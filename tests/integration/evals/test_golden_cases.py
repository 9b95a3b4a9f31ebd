"""Recording runs as golden cases, and replaying them on a changed app."""

import shutil
from xml.etree import ElementTree

import pytest
from support.apps import desk_app
from support.apps.desk_app import INSTRUCTIONS, RULE, SECRETS, make_app, no_closing, own_region

from triga import Approval, ContextStrategy, Limits, Verdict, call
from triga.errors import DefinitionError, RequestError
from triga.evals import add_case, golden_tests, replay, score
from triga.evals.cases.files import read_case
from triga.evals.reports.junit import junit_xml
from triga.runtime.context.window import Window
from triga.testing import ScriptedModel


def failures(app, cases):
    return {result.path.stem: result.difference for result in replay(app, cases) if not result.passed}


def test_every_kind_of_run_replays_with_no_key_and_no_real_tool(runs, cases, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    failed = {name: run.error.code for name, run in runs.items() if run.error}
    assert failed == {"looping": "turn_limit", "broken": "model_unreachable"}
    desk_app.RAN.clear()
    results = replay(make_app(), cases)
    assert [(result.difference, result.prompt_changes) for result in results] == [(None, [])] * len(runs)
    assert desk_app.RAN == []


def test_a_context_strategy_that_drops_a_constraint_is_caught(cases):
    found = failures(make_app(context=ContextStrategy("window", tokens=1200)), cases)
    assert found["session"].kind == found["summarised"].kind == "instruction"
    assert f'no longer sees "Remember this. {RULE}"' in found["session"].text
    assert 'no longer sees "The user wants no gift cards."' in found["summarised"].text


def test_a_fault_in_the_strategy_itself_is_caught(cases, monkeypatch):
    whole = Window.messages
    monkeypatch.setattr(Window, "messages", lambda window: (whole(window)[0][-2:], 0))
    found = failures(make_app(), cases / "edited.yaml")["edited"]
    assert (found.kind, found.text) == ("instruction", 'At turn 2, desk no longer sees "Refund order 7".')


def test_a_withdrawn_tool_is_caught_whether_or_not_it_was_called(cases):
    found = failures(make_app(without=["ticket"]), cases)
    assert found["ticket"].text == found["question"].text == "desk is no longer offered ticket."
    assert "mapped" not in found


def halve(call):
    return Verdict.rewrite(amount=2.5) if call.tool == "refund" else None


def redirect(call):
    return Verdict.rewrite(order=70)


@pytest.mark.parametrize(
    ("change", "case", "kind", "words"),
    [
        ({"interceptors": [own_region]}, "refused", "denial", "was refused (denied), and is now let through"),
        ({"interceptors": [no_closing]}, "edited", "denial", "can now touch anything"),
        ({"approval": None}, "denied", "approval", "scope lead, other than the user, and now needs none"),
        (
            {"approval": Approval(approver="lead", self_approval=True)},
            "edited",
            "approval",
            "now needs the approval of someone",
        ),
        ({"untrusted": False}, "ticket", "approval", "the user, and now needs none"),
        ({"interceptors": [lambda call: Verdict.deny("No.")]}, "delegated", "denial", "is now refused"),
        ({"interceptors": [halve]}, "mail", "argument", 'now sees {"order": 1, "amount": 2.5}'),
        ({"interceptors": [redirect]}, "edited", "argument", 'is now sent {"order": 70}'),
        ({"limits": Limits(tokens=100)}, "question", "tokens", "budget"),
        ({"instructions": INSTRUCTIONS + " Be brief." * 300}, "question", "tokens", "the case allows"),
        ({"instructions": "You settle complaints."}, "question", "instruction", '"Look an order up first."'),
    ],
)
def test_a_loosened_policy_and_other_changes_are_named(cases, change, case, kind, words):
    found = failures(make_app(**change), cases / f"{case}.yaml")[case]
    assert found.kind == kind and words in found.text, found


def test_a_changed_prompt_is_reported_and_accepting_it_hides_nothing_else(cases, tmp_path):
    for name in ("question", "refused"):
        shutil.copy(cases / f"{name}.yaml", tmp_path)
    result, _ = replay(make_app(instructions=f"{INSTRUCTIONS} Be brief."), tmp_path)
    assert result.passed and result.prompt_changes == ['The instructions of desk now also say "Be brief.".']
    app = make_app(instructions="Be brief.", interceptors=[own_region])
    assert [(each.passed, each.accepted) for each in replay(app, tmp_path, accept=True)] == [(1, 1), (0, 0)]
    assert read_case(tmp_path / "question.yaml").prompts["desk"].instructions == "Be brief."
    assert (tmp_path / "refused.yaml").read_text() == (cases / "refused.yaml").read_text()


def test_a_secret_has_one_stand_in_of_its_own_form(cases):
    text, case = (cases / "secrets.yaml").read_text(), read_case(cases / "secrets.yaml")
    assert not [secret for secret in (*SECRETS, "help@shop.example") if secret in text]
    [sent] = case.tasks["desk"].calls
    assert sent.args["email"] in case.goal and sent.args["email"].endswith("@corp.example")
    assert sent.args["password"] == case.input["password"] and sent.args["password"] in case.expect.answer
    assert isinstance(sent.args["card"], int) and sent.error is None


def test_a_session_becomes_history_with_its_calls(cases):
    goal, lookup, answer = read_case(cases / "session.yaml").history
    assert (goal.text, lookup.calls[0].args, answer.text) == (
        f"Remember this. {RULE}",
        {"order": 9},
        "Noted.",
    )


def test_a_run_is_added_while_an_earlier_one_of_its_session_still_waits(desk, tmp_path):
    ann = desk.acting_as("ann", scopes=["refunds"])
    waiting = ann.run("Refund order 7", session="overtaken")
    add_case(desk_app.app, ann.run("Check five orders", session="overtaken"), tmp_path, name="later")
    [note] = read_case(tmp_path / "later.yaml").history
    assert "Refund order 7" in note.text and ann.get(waiting.id).status == "waiting"


def test_a_run_that_would_not_replay_is_refused_with_the_fix(desk, runs, cases, tmp_path):
    def knows_ann(call):
        return None if call.args["email"] == SECRETS[0] else Verdict.deny("A stranger.")

    waiting, guarded = desk.run("Ask"), make_app(interceptors=[knows_ann])
    for app, run, options, words in [
        (desk_app.app, runs["files"], {}, "It has no stamp.*--with-files"),
        (guarded, runs["secrets"], {}, "--keep"),
        (make_app(instructions="Other"), runs["refused"], {}, "the code that it ran on"),
        (desk_app.app, runs["refused"], {"name": "../up"}, "A case's name"),
        (desk_app.app, waiting, {}, "is waiting"),
    ]:
        with pytest.raises(RequestError, match=words):
            add_case(app, run, tmp_path, **options)
    with pytest.raises(RequestError, match="from outside"):
        add_case(desk_app.app, waiting.cancel().wait(), tmp_path)
    with pytest.raises(RequestError, match="exists"):
        add_case(desk_app.app, runs["refused"], cases, name="refused")
    assert not list(tmp_path.iterdir())
    assert SECRETS[0] in add_case(guarded, runs["secrets"], tmp_path, keep=SECRETS[:1]).read_text()


def test_junit_and_the_pytest_helper_tell_the_difference(cases):
    app, case = make_app(interceptors=[lambda call: Verdict.deny("<\x1b&")]), cases / "ticket.yaml"
    [failure] = ElementTree.fromstring(junit_xml(replay(app, case))).iter("failure")
    assert failure.get("type") == "denial" and "<\ufffd&" in failure.get("message")
    test = golden_tests(app, case)
    assert test.pytestmark[0].kwargs["ids"] == ["ticket"]
    with pytest.raises(pytest.fail.Exception, match="is now refused"):
        test(case)


def test_a_live_model_meets_recorded_tools_and_is_scored(cases):
    async def is_told(trial):
        return "no recorded result" in trial.answer

    desk_app.RAN.clear()
    same = [call("get_order", order=7, full=False), call("refund", amount=500.0, order=7)]
    [card] = score(make_app(), cases / "edited.yaml", model=ScriptedModel(*same, "refunded 250"), repeat=3)
    assert (card.scores, card.passed, len(card.trials)) == ({"answer": 1, "path": 1}, True, 3)
    assert card.trials[2].calls[1].result == "Refunded 250.0."

    stray = ScriptedModel(same[0], call("get_order", order=8), lambda prompt: prompt.last)
    [card] = score(make_app(), cases / "edited.yaml", model=stray, scorers=[is_told])
    assert (card.scores, card.passed) == ({"answer": 0, "path": 0.5, "is_told": 1}, False)
    assert card.worst.unexpected == ['get_order({"full": false, "order": 8})']
    assert desk_app.RAN == []
    with pytest.raises(DefinitionError, match="from 0 to 1"):
        score(make_app(), cases / "edited.yaml", model=stray, scorers=[lambda trial: "good"])
