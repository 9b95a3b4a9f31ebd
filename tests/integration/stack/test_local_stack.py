"""Starting and stopping an inline stack, from Python."""

import pytest
from support.apps.ping_app import pinging

from triga import DefinitionError, Unavailable


def test_a_second_stack_on_a_folder_is_refused_and_a_later_one_finds_the_runs(tmp_path):
    app = pinging()
    with app.start(data=tmp_path, inline=True) as first:
        run = first.run("Ping.")
        with pytest.raises(Unavailable, match="triga submit"), app.start(data=tmp_path, inline=True):
            pass
    with app.start(data=tmp_path, inline=True) as later:
        assert later.get(run.id).output == "pong"


async def test_run_and_arun_work_inside_an_event_loop(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGA_DATA", str(tmp_path))
    assert pinging().run("Ping.", inline=True).output == "pong"
    run = await pinging().arun("Ping.", inline=True)
    assert run.output == "pong"
    assert [event.type async for event in run.events()][-1] == "run.finished"


def test_a_failing_lifespan_stops_the_start(tmp_path):
    def open_database():
        raise ConnectionRefusedError("no database")

    with pytest.raises(Unavailable, match=r"lifespan of pool 'special'.*no database"):  # noqa: SIM117
        with pinging(lifespan=open_database).start(data=tmp_path, inline=True):
            pass
    assert not (tmp_path / "stack.json").exists()


def test_an_app_that_cannot_travel_says_so(tmp_path):
    with (tmp_path / "log").open("w") as handle:
        app = pinging(lifespan=lambda: handle)
        with pytest.raises(DefinitionError, match="cannot be sent to its workers"), app.start(data=tmp_path):
            pass
