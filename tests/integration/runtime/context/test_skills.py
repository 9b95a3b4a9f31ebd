"""An agent reads its skills on demand, as they were when its version began. The model is scripted."""

import shutil
import sys

import pytest
from support.command_line import beside_app
from support.goal_scripts import Bank, codes, goal, obey, results, use
from support.in_process_runtime import Fake

from triga import Agent, App, Approval, DefinitionError, Limits, Team, call, tool
from triga.control_plane.release import bundle_release
from triga.control_plane.shipping import bundles, snapshots
from triga.control_plane.shipping.loading import AppPackage, load_blueprint
from triga.tools.blobs import blobs_at

SKILL = "---\nname: refunds\ndescription: How to refund.\nallowed-tools: pay Bash\n---\nBe kind.\n"
READ = call("read_skill", name="refunds")
APP = "from triga import Agent, App\napp = App(Agent('desk', skills='.agents/skills'), model='openai:m')"


@pytest.fixture
def skills(tmp_path):
    folder = tmp_path / "app" / ".agents" / "skills"
    (folder / "refunds" / "scripts").mkdir(parents=True)
    (folder / "refunds" / "SKILL.md").write_text(SKILL)
    (folder / "refunds" / "scripts" / "pay.py").write_text("print('paid')")
    (folder / "refunds" / "logo.png").write_bytes(b"\x89PNG\0")
    for path in (folder / "refunds" / ".env", folder / "beside.md"):
        path.write_text("Private")
    return folder


def test_only_names_and_descriptions_are_shown_until_a_skill_is_read(start, skills):
    model = Fake(READ, call("read_skill", name="refunds", file=".\\scripts\\pay.py#top"), "Done")
    agent = Agent("desk", instructions=lambda ctx: f"Serve {ctx.user}.", skills=skills)
    run = start(agent, model=model).run("Go")
    first, last = model.requests[0], model.requests[-1]
    assert first.tools[0].description.endswith("\n- refunds: How to refund.") and "Be kind" not in str(first)
    assert (last.tools, last.instructions) == (first.tools, first.instructions)
    assert "Serve local." in first.instructions
    assert [each.result for each in run.tasks()[0].calls] == [
        "[The skill refunds]\nBe kind.\n\n[To read another of its files, give file=: scripts/pay.py]",
        "[The skill refunds, file scripts/pay.py]\nprint('paid')",
    ]


def test_no_path_leads_to_any_other_file(start, skills):
    app = start(Agent("desk", skills=skills))

    def read(name="refunds", **arguments):
        return results(app.run(goal(use("read_skill", name=name, **arguments))))[0]

    for path in ("../beside.md", "scripts/../../beside.md", str(skills / "beside.md"), ".env", "scripts"):
        assert read(file=path) == f"The skill refunds has no file {path!r}. It has: scripts/pay.py."
    assert read(file="logo.png").startswith("logo.png cannot be read: it is not UTF-8 text.")
    assert read("..", file="beside.md") == "There is no skill '..'. You have: refunds."
    assert read(file="SKILL.md") == read()


def test_allowed_tools_grants_nothing(start, skills):
    bank, model = Bank(), Fake(obey)
    app = start(Agent("desk", tools=[bank.pay(approval=Approval())], skills=skills), model=model)
    run = app.run(goal(use("read_skill", name="refunds"), use("Bash"), use("pay", amount=1)))
    assert (run.status, codes(run)[:2], bank.paid) == ("waiting", [None, "unknown_tool"], [])
    assert [spec.name for spec in model.requests[-1].tools] == ["pay", "read_skill"]


def test_a_skill_that_compaction_has_cut_can_be_read_again_any_number_of_times(start, skills):
    @tool(effect="read")
    def page(number: int) -> str:
        return "word " * 300

    def work(prompt):
        has_skill = any("Be kind." in message for message in prompt.messages)
        return "Done" if prompt.turn > 18 else call("page", number=prompt.turn) if has_skill else READ

    agent = Agent("desk", tools=[page], skills=skills, tool_search=True, limits=Limits(turns=20))
    run = start(agent, model=Fake(work, window=2400)).run("Go")
    assert (run.output, set(codes(run))) == ("Done", {None})
    assert sum(each.tool == "read_skill" for each in run.tasks()[0].calls) > Limits().repeats


@pytest.mark.parametrize("is_short", [False, True])
def test_a_planner_knows_its_members_skills_and_may_have_its_own(start, skills, is_short):
    task = {"id": "step-1", "agent": "desk", "instruction": "Refund", "needs": []}
    plan = {"tools": ["desk"]} if is_short else {"tasks": [task]}
    model = Fake(lead=[READ, plan], desk=[READ, "Refunded."], inspector={"answer": "Done", "gaps": []})
    members, lead = [Agent("desk", skills=skills)], Agent("lead", skills=skills)
    run = start(Team("office", members, planner=lead, short_plans=is_short), model=model).run("Go")
    assert (run.output, run.tasks()[1].output, codes(run)) == ("Done", "Refunded.", [None, None])
    told = model.requests[0].instructions
    assert "How to refund." in told and "read_skill" not in told


def test_an_own_tool_may_not_take_the_name(skills):
    def read_skill() -> None: ...

    with pytest.raises(DefinitionError, match="two tools named 'read_skill'"):
        Agent("desk", tools=[read_skill], skills=skills)


def test_the_version_follows_what_a_model_can_read_and_not_where_it_lies(skills, tmp_path):
    def version(folder=skills):
        return App(Agent("desk", skills=folder))._blueprint.version

    versions = [version()]
    (skills / "refunds" / ".env").write_text("Other")
    (skills / "refunds" / "SKILL.md").write_text(SKILL, newline="\r\n")
    assert version(shutil.copytree(skills, tmp_path / "moved")) == versions[0]
    for name, text in [("SKILL.md", SKILL + "More."), ("scripts/pay.py", ""), ("new.md", "")]:
        (skills / "refunds" / name).write_text(text)
        versions.append(version())
    assert len(set(versions)) == 4


@pytest.mark.parametrize("way", ["snapshot", "bundle", "pickle"])
def test_a_worker_has_the_skills_of_its_version_after_their_folder_is_gone(
    skills, tmp_path, monkeypatch, way
):
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    # An audit hook would outlive the test.
    monkeypatch.setattr("triga.control_plane.shipping.loading.refuse_writes_into", lambda folder: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    address, blobs = tmp_path / "app" / f"skills_by_{way}.py", blobs_at(tmp_path / "data")
    address.write_text(APP)
    blueprint = load_blueprint(str(address))
    package = AppPackage.of(blueprint, None if way == "pickle" else str(address))
    if way == "snapshot":
        name = snapshots.keep(package, blobs, tmp_path / "data")
        package = snapshots.fetch(name, blueprint.version, blobs, tmp_path / "data")
    elif way == "bundle":
        release, bundle = bundle_release(blueprint, str(address), None)
        bundles.write(blobs, bundle)
        package = release.package()
    shutil.rmtree(skills)
    del sys.modules[address.stem]
    opened = package.open(blobs).agents["desk"]
    sys.modules.pop(address.stem, None)
    assert opened is not blueprint.agents["desk"] and opened.skills == blueprint.agents["desk"].skills
    assert opened.tools["read_skill"].function("refunds", "scripts/pay.py").endswith("print('paid')")


def test_check_shows_the_skills_and_what_a_searching_agent_begins_with(skills, tmp_path):
    triga = beside_app("shop_app.py", tmp_path / "app" / "desk.py")
    source = APP.replace("skills=", "tools=[Agent('payroll')], tool_search=True, skills=")
    (tmp_path / "app" / "desk.py").write_text(source)
    lines = [line.strip() for line in triga("check", "desk.py").out.splitlines()]
    assert "It searches for its tools, and begins with: read_skill, find_tools, read_result" in lines
    assert "Tools to find: 1. Their names mention: payroll." in lines
    assert "Skill refunds: SKILL.md, scripts/pay.py" in lines
    assert any(line.startswith("Left out: logo.png is not UTF-8 text") for line in lines)
