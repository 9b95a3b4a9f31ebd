"""A workflow, from the command line. The model is scripted."""

import json

import pytest
from support.command_line import CommandLine, run_id_in
from support.paths import ROOT

INPUT = json.dumps({"sku": "cup", "note": "Soon"})
APP = (ROOT / "examples/order.py").read_text().replace('model="openai:gpt-6.1-sol"', "model=scripted")
SCRIPTED = 'from triga.testing import ScriptedModel\nscripted = ScriptedModel({"urgent": True})\n'


@pytest.fixture
def triga(tmp_path):
    (tmp_path / "order.py").write_text(SCRIPTED + APP)
    return CommandLine(tmp_path)


def test_the_example_waits_across_stacks_and_is_signalled_steered_and_undone(triga):
    assert "reserve (write, pool default, with an undo)" in triga("check", "order.py").out
    ran = triga("run", "order.py", "--input", INPUT, "--inline")
    first = run_id_in(ran.err)
    assert ran.code == 3 and f"triga signal {first} paid" in ran.err
    assert triga("send", first, "Hurry").code == triga("signal", first, "paid", "--value", "12").code == 0
    with triga.start("run", "order.py", "--input", INPUT, "--inline", "--keep") as stack:
        stack.wait_for("until Ctrl-C")
        watched = triga("watch", first)
        assert watched.out == "Shipped hold-cup by express.\n"
        assert "wait for the signal paid gave 12" in watched.err and "read this message: Hurry" in watched.err
        triga("signal", first, "paid").assert_refused(2, "has ended")
        second = run_id_in(stack.err)
        triga("undo", second).assert_refused(2, "is waiting")
        triga("cancel", second)
        assert "undo:reserve(sku=cup)" in triga("watch", second).err
    triga("undo", first).assert_refused(2, "--app")
    undone = triga("undo", first, "--app", "order.py", "--inline")
    assert undone.code == 0 and "Released hold-cup" in undone.err
    assert "Released" not in triga("undo", first, "--app", "order.py", "--inline").err
