"""The demo and the small examples run. Every model is scripted."""

import io
import json
import subprocess
import sys
from pathlib import Path

import docx
from support.command_line import CommandLine

from triga.examples import hello, travel
from triga.examples.weekly_report.app import GOAL, SAMPLE, build_app
from triga.examples.weekly_report.script import BAD_PATH, scripted_model
from triga.testing import ScriptedModel, TestApp, call

OWN_SALES = """\
Date;Region;Product;Units;Revenue
2026-05-04;Zürich "Ost";Tea;10;100,00
2026-05-11;Zürich "Ost";Tea;12;150,50
2026-05-11;{"text": 1};Jam;1;20,00
"""


def text_of(document):
    return "\n".join(paragraph.text for paragraph in document.paragraphs)


def test_the_demo_mends_its_report_by_a_replan(tmp_path):
    triga = CommandLine(tmp_path)
    ran = triga("demo", "--inline", "--json")
    assert ran.code == 0, ran.err
    assert "model is scripted" in ran.err and "sample data" in ran.err
    document = docx.Document(tmp_path / "weekly-report.docx")
    assert len(document.inline_shapes) == 1
    assert "scripted model" in text_of(document)
    assert "sold 820 units for 33,275.90, up 10.6%" in text_of(document)

    tasks = {
        task["id"]: task
        for task in json.loads(triga("show", json.loads(ran.out)["id"], "--json").out)["tasks"]
    }
    assert tasks["report"]["calls"][-1]["args"]["chart"] == BAD_PATH
    assert "image is missing" in tasks["inspect.1"]["output"]["gaps"][0]
    assert [id for id, task in tasks.items() if task["round"] == 2] == ["plan.2", "report~2", "inspect.2"]
    assert [task["needs"] for task in tasks.values() if task["agent"] == "analyst"] == [[]] * 4


def test_the_demo_takes_its_figures_from_the_given_file(tmp_path):
    (tmp_path / "own.csv").write_text(OWN_SALES, encoding="cp1252")
    ran = CommandLine(tmp_path)("demo", "--inline", "--file", "own.csv", "--out", "reports")
    assert ran.code == 0 and "sample data" not in ran.err, ran.err
    text = text_of(docx.Document(tmp_path / "reports" / "weekly-report.docx"))
    assert "The 2 regions sold 13 units for 170.50, up 70.5%" in text
    assert 'Zürich "Ost" sold 12 units for 150.50, up 50.5%' in text
    assert '{"text": 1} sold 1 unit for 20.00.' in text


def test_the_demo_names_its_missing_extra_before_anything_starts(tmp_path):
    program = "import sys; sys.modules['docx'] = None; from triga.cli.main import main; main()"
    command = [sys.executable, "-c", program, "demo"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 1
    assert ran.stderr == "Error: The demo needs python-docx. Run: pip install 'triga[demo]'\n"
    assert not list(tmp_path.iterdir())


def test_the_demo_refuses_a_bad_file_before_anything_starts(tmp_path):
    (tmp_path / "bad.csv").write_text("date,region,product,units,revenue\n2026-05-04,North,Tea,ten,5\n")
    CommandLine(tmp_path)("demo", "--file", "bad.csv").assert_refused(2, "bad.csv", "Line 2", "'ten'")
    assert not (tmp_path / "data").exists()


def test_the_demo_uses_the_model_that_it_is_given(tmp_path):
    CommandLine(tmp_path)("demo", "--model", "openai:gpt-5").assert_refused(2, "OPENAI_API_KEY")
    with TestApp(build_app("openai:gpt-5"), model=scripted_model()) as app:
        document = app.run(GOAL, files=[SAMPLE]).output.document.read_bytes()
    assert "Text by openai:gpt-5." in text_of(docx.Document(io.BytesIO(document)))


def test_hello_is_short_and_answers():
    assert len(Path(hello.__file__).read_text().splitlines()) <= 6
    with TestApp(hello.app, model=ScriptedModel("Hello.")) as app:
        assert app.run("Say hello").output == "Hello."


def test_travel_advice_rests_on_labelled_sample_data():
    plan = [
        {"id": "weather", "agent": "forecaster", "instruction": "Look up Oslo."},
        {"id": "advice", "agent": "adviser", "instruction": "Advise.", "needs": ["weather"]},
    ]
    looks = [call("get_forecast", city="Atlantis"), call("get_forecast", city="oslo, Norway")]
    model = ScriptedModel(
        planner=[{"tasks": plan}],
        forecaster=[*looks, lambda prompt: prompt.last],
        adviser=[lambda prompt: prompt.text],
        inspector=[{"answer": "Pack boots.", "gaps": []}],
    )
    with TestApp(travel.app, model=model) as app:
        tasks = {task.id: task for task in app.run("What do I pack for Oslo?").tasks()}
    assert "It has: Cairo" in tasks["weather"].calls[0].error.message
    assert "snow" in tasks["advice"].output and "sample data" in tasks["advice"].output
