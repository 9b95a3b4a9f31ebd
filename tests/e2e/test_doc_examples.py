"""Every `python` block of the README and the docs runs."""

import re

import pytest
from support.fork_server import ForkedCommand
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
    script, log = tmp_path / "example.py", tmp_path / "log"
    script.write_text(BLOCKS[name])
    with log.open("w") as out:
        example = ForkedCommand([str(script)], cwd=tmp_path, env=clean_environment(), stdout=out, stderr=out)
        assert example.wait() == 0, log.read_text()
