"""The links, files and commands that the README and the docs name exist."""

import re

import pytest
from support.paths import ROOT
from typer.main import get_command

from triga.cli.main import cli
from triga.runtime import access

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


def test_the_architecture_names_real_files():
    named = re.findall(r"`([\w/]+\.(?:py|lua))`", prose(ROOT / "docs/architecture.md"))
    folders = [ROOT, ROOT / "runtime/store/redis/lua"]
    assert named
    assert [name for name in named if not any((folder / name).exists() for folder in folders)] == []


def command_names(group):
    for name, command in getattr(group, "commands", {}).items():
        yield name
        yield from (f"{name} {inner}" for inner in command_names(command))


def test_every_command_is_in_the_manual():
    page = prose(ROOT / "docs/cli.md")
    names = list(command_names(get_command(cli)))
    assert "eval add" in names
    assert [name for name in names if not re.search(f"`{name}[ `]", page)] == []


def test_the_docs_show_the_same_table():
    page = (ROOT / "docs" / "access.md").read_text()
    rows = [
        [cell.strip(" `") for cell in line.split("|")[1:6]] for line in re.findall(r"\| `\w+\.\w+` .*", page)
    ]
    words = {access.AccessLevel.NOBODY: ""}
    assert rows == [
        [action.name, *(words.get(whose, whose.name.lower()) for whose in action[1:])]
        for action in access.TABLE
    ]
