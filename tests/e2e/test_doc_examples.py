"""Every `python` block of the README and the docs runs."""

import re
import subprocess
import sys

import pytest
from support.paths import ROOT
from support.service import clean_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    f"{page.name}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_example_runs(name, tmp_path):
    (tmp_path / "example.py").write_text(BLOCKS[name])
    command = [sys.executable, "example.py"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
