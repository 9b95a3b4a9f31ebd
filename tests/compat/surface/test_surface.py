"""What users may build on is written down in the .txt files here, so that no change to it goes unseen."""

import os
from pathlib import Path

import pytest
from support import public_surface as surface

import triga

_PARTS = (
    surface.exports,
    surface.commands,
    surface.routes,
    surface.settings,
    surface.events,
    surface.error_codes,
)
_REMOVED = """\
These are gone from the public surface, or have changed. A removal breaks a promise to users, whose programs
rely on it. Put it back, and add the new form beside it."""
_ADDED = """\
These are new on the public surface, and once released can never be removed. If they are meant for users,
accept them with `TRIGA_TEST_ACCEPT=1 ./dev test tests/compat/surface`, and commit {}."""


def written(part):
    return "".join(f"{heading}\n" + "".join(f"    {line}\n" for line in part[heading]) for heading in part)


def facts_in(text):
    """Each line with its heading, so that neither order nor neighbours matter."""
    facts, heading = set(), ""
    for line in text.splitlines():
        heading = heading if line.startswith(" ") else line
        facts.add(heading if line == heading else f"{heading}  {line.strip()}")
    return facts


def check(snapshot, now, *, accept):
    promised, offered = facts_in(snapshot.read_text()), facts_in(now)
    if removed := promised - offered:
        pytest.fail("\n  ".join([_REMOVED, *sorted(removed)]), pytrace=False)
    if accept:
        snapshot.write_text(now)
    elif added := offered - promised:
        pytest.fail("\n  ".join([_ADDED.format(snapshot.name), *sorted(added)]), pytrace=False)


@pytest.mark.parametrize("gather", _PARTS)
def test_the_surface_is_as_promised(gather):
    snapshot = Path(__file__).with_name(f"{gather.__name__}.txt")
    check(snapshot, written(gather()), accept=os.environ.get("TRIGA_TEST_ACCEPT") == "1")


def test_an_addition_can_be_accepted_and_a_removal_cannot(tmp_path):
    (snapshot := tmp_path / "commands.txt").write_text(old := "triga run\n    --json\n")
    with pytest.raises(pytest.fail.Exception, match=r"(?s)TRIGA_TEST_ACCEPT=1.*triga run  --new$"):
        check(snapshot, new := f"{old}    --new\n", accept=False)
    check(snapshot, new, accept=True)
    with pytest.raises(pytest.fail.Exception, match=r"(?s)breaks a promise to users.*triga run  --new$"):
        check(snapshot, old, accept=True)
    assert snapshot.read_text() == new


def test_each_export_has_its_own_name():
    assert [getattr(triga, name).__name__ for name in triga.__all__] == triga.__all__
