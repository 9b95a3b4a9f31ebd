"""Reading folders of skills, as people save them."""

import os
import runpy

import pytest

from triga import Agent, DefinitionError
from triga.runtime import skill_files

PLAIN = "---\nname: refunds\ndescription: Refund an order.\n---\n\n# Steps\n---\nBe kind.\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def skills_in(folder):
    return Agent("desk", skills=folder).skills


@pytest.mark.parametrize(
    "files",
    [
        {"SKILL.md": PLAIN},
        {"other-name/SKILL.md": PLAIN, "README.md": "", "empty/notes.md": "", ".old/x/SKILL.md": ""},
        {"shop/refunds/skill.MD": PLAIN},
        {"refunds/SKILL.md": PLAIN.replace("name: refunds\n", "")},
        {"SKILL.md": PLAIN.replace("\n", "\r\n").encode("utf-8-sig")},
        {"SKILL.md": PLAIN.encode("utf-16")},
        {"SKILL.md": PLAIN.replace(": ", ":\xa0")},
        {"SKILL.md": "\n" + PLAIN.replace("---\nname: refunds", "--- \nname: refunds  # a note")},
        {"SKILL.md": PLAIN.replace("Refund an order.", ">\n  Refund an\n  order.")},
        {"SKILL.md": PLAIN.replace("Refund an order.", "'Refund an order.'\nmetadata:\n  version: 1.0")},
        {"SKILL.md": PLAIN.replace("name:", "argument-hint: [id] [why]\nallowed-tools: Bash(git:*)\nname:")},
    ],
)
def test_each_form_gives_the_same_skill(tmp_path, files):
    [skill] = skills_in(write(tmp_path, files))
    assert (skill.name, skill.description, skill.files) == ("refunds", "Refund an order.", {})
    assert skill.instructions == "# Steps\n---\nBe kind."


@pytest.mark.parametrize("text", ["Use when: a user\n  asks: why", "For order #7", "no", "[Beta] 退款 \\ 😀"])
def test_a_description_with_no_quotes_is_read_whole(tmp_path, text):
    [skill] = skills_in(write(tmp_path, {"SKILL.md": PLAIN.replace("Refund an order.", text)}))
    assert skill.description == " ".join(text.split())


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("# Steps", "must begin with its name and description"),
        ("---\nname: refunds\n", "must begin with its name and description"),
        ("---\nname: refunds\n---\n", "has no description"),
        ("---\n---\n", "has no description"),
        ("---\ndescription:\n  - one\n---\n", "has a description that is not text"),
        ('---\nlicense: a\n  b\ndescription: "A" or B\n---\n', "has invalid YAML at line 4"),
        (PLAIN.replace("kind", "naïve").encode("cp1252"), "is not UTF-8 text"),
        (PLAIN + "x" * 2**20, "is over 1 MiB"),
    ],
    ids=lambda value: str(value[:30]),
)
def test_an_error_names_the_file_and_the_cause(tmp_path, content, fault):
    with pytest.raises(DefinitionError) as raised:
        skills_in(write(tmp_path, {"a/SKILL.md": content}))
    assert raised.value.message.startswith(f"{tmp_path}/a/SKILL.md {fault}")


def test_a_folder_that_cannot_be_used_is_refused(tmp_path, monkeypatch):
    for given, fault in [(tmp_path / "no", "there is none at"), (tmp_path, "holds no skill"), ("", "empty")]:
        with pytest.raises(DefinitionError, match=fault):
            skills_in(given)
    with pytest.raises(DefinitionError, match="skills must be of type str"):
        skills_in([tmp_path])
    write(tmp_path, {"a/SKILL.md": PLAIN, "a/1.md": "x" * 60, "a/2.md": "x" * 60, "b/SKILL.md": PLAIN})
    with pytest.raises(DefinitionError, match=r"a/SKILL.md and .*b/SKILL.md both have the name 'refunds'"):
        skills_in(tmp_path)
    for limit, value in [("MAX_TEXT", 100), ("MAX_FILES", 1)]:
        with monkeypatch.context() as patch, pytest.raises(DefinitionError, match=r"too large, at 2\.md"):
            patch.setattr(skill_files, limit, value)
            skills_in(tmp_path / "a")


def test_only_a_skills_own_visible_text_files_are_kept(tmp_path):
    files = {"SKILL.md": PLAIN, "scripts/run.py": "print(1)", ".env": "A=1", "docs/.git/config": ""}
    files |= {"logo.png": b"\x89PNG\0", "huge.txt": "x" * (2**20 + 1), "prod.env": "", "secrets.json": "{}"}
    folder = write(tmp_path / "library" / "refunds", files)
    write(tmp_path, {"outside/plan.md": "Private"})
    (folder / "plan.md").symlink_to(tmp_path / "outside/plan.md")
    (folder / "linked").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe")
    (tmp_path / ".agents").mkdir()
    (tmp_path / ".agents" / "refunds").symlink_to(folder)
    [skill] = skills_in(tmp_path / ".agents")
    assert skill.files == {"scripts/run.py": "print(1)"}
    assert {name: why[:9] for name, why in skill.unreadable.items()} == {
        **dict.fromkeys(["plan.md", "linked"], "is a link"),
        **dict.fromkeys(["prod.env", "secrets.json"], "seems to "),
        "logo.png": "is not UT",
        "huge.txt": "is over 1",
        "pipe": "is not an",
    }


def test_a_relative_folder_is_beside_the_agents_file_or_else_in_the_current_one(tmp_path, monkeypatch):
    source = "from triga import Agent\nagent = Agent('desk', skills='guides')"
    write(tmp_path, {"app/app.py": source, "guides/SKILL.md": PLAIN.replace("refunds", "current")})
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path("app/app.py")["agent"].skills[0].name == "current"
    write(tmp_path, {"app/guides/SKILL.md": PLAIN})
    assert runpy.run_path("app/app.py")["agent"].skills[0].name == "refunds"
