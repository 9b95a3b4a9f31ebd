"""`triga init` writes an app whose own tests pass."""

import subprocess
import sys

from support.command_line import CommandLine


def test_it_writes_an_app_whose_tests_pass_and_overwrites_nothing(tmp_path):
    triga, folder = CommandLine(tmp_path, forked=False), tmp_path / "my shop"
    assert "cd 'my shop'" in triga("init", "my shop").err
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=folder, capture_output=True, text=True)
    assert tested.returncode == 0 and "2 passed" in tested.stdout, tested.stdout
    (folder / "app.py").write_text("mine")
    triga("init", "my shop").assert_refused(2, "is there already")
    assert (folder / "app.py").read_text() == "mine"
