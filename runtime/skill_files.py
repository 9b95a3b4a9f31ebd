"""Reads folders in the Agent Skills format into plain data, which a version of the app keeps."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from ..errors import DefinitionError
from ..secrecy.secret_files import holds_credentials

SKILL_FILE = "SKILL.md"
MAX_FILE = 2**20  # bytes
MAX_TEXT = 16 * 2**20  # characters, over all the skills of a folder
MAX_FILES = 1000  # of one skill

_DEEPEST = 4  # levels of folders in which skills are looked for
_NOT_SKILL_FOLDERS = ("__pycache__", "node_modules")
_KEY_FILES = (".env", ".pem", ".key")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?(.*)", re.DOTALL | re.MULTILINE)
# A top-level value other than the name, if it is neither quoted nor a block, with its further lines.
_BARE_VALUE = re.compile(r"""^(?!name:)([\w-]+):[ \t]+([^\s"'|>#].*(?:\n+[ \t]+.*)*)""", re.MULTILINE)
_EXAMPLE = "---\nname: refunds\ndescription: What the skill does, and when to use it.\n---"


class Skill(BaseModel, frozen=True):
    name: str
    description: str
    instructions: str
    files: dict[str, str] = {}
    """The text of its other files, by their paths within its folder."""
    unreadable: dict[str, str] = {}
    """The files that no model may read, each with the reason. Hidden files are not even listed."""


def read_skills(folder: Path) -> list[Skill]:
    """Returns the skill that the folder is, or those that it holds. Raises `DefinitionError`."""
    skills: dict[str, tuple[Path, Skill]] = {}
    room = MAX_TEXT
    try:
        for path in _skill_files_in(folder, _DEEPEST):
            skill = _read_skill(path, room)
            room -= len(skill.instructions) + sum(map(len, skill.files.values()))
            first, _ = skills.setdefault(skill.name, (path, skill))
            if not first.samefile(path):
                raise DefinitionError(f"{first} and {path} both have the name {skill.name!r}. Rename one.")
    except OSError as error:
        raise DefinitionError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if not skills:
        raise DefinitionError(f"{folder} holds no skill. A skill is a folder with a {SKILL_FILE} in it.")
    return [skill for _, skill in skills.values()]


def _skill_files_in(folder: Path, depth: int) -> Iterator[Path]:
    """Yields each SKILL.md. A link to a folder is followed here, since skills are often installed so."""
    paths = sorted(path for path in folder.iterdir() if not _is_hidden(path.name))
    if own := next((path for path in paths if path.name.lower() == SKILL_FILE.lower()), None):
        yield own
    elif depth:
        yield from (found for path in paths if path.is_dir() for found in _skill_files_in(path, depth - 1))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_SKILL_FOLDERS


def _read_skill(path: Path, room: int) -> Skill:
    try:
        fields, instructions = _parse(_text_of(path))
    except _Unusable as fault:
        raise DefinitionError(f"{path} {fault}") from None
    files, unreadable = {}, {}
    for count, other in enumerate(_other_files(path), 1):
        # A name that is not valid UTF-8 could be neither stored nor sent.
        name = other.relative_to(path.parent).as_posix().encode(errors="replace").decode()
        try:
            if other.is_symlink():  # it may lead out of the folder, or to a hidden file
                raise _Unusable("is a link, which is not followed.")
            files[name] = _text_of(other)
            room -= len(files[name])
        except _Unusable as fault:
            unreadable[name] = str(fault)
        if count > MAX_FILES or room < len(instructions):
            raise DefinitionError(
                f"{path.parent} is too large, at {name}. A skill may have {MAX_FILES:,} files, and a "
                f"folder's skills {MAX_TEXT // 2**20} MiB of text. Move out what no model needs to read."
            )
    return Skill(
        name=fields["name"] or path.absolute().parent.name,
        description=fields["description"],
        instructions=instructions,
        files=files,
        unreadable=unreadable,
    )


def _other_files(skill_file: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(skill_file.parent):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        paths = (Path(parent, name) for name in sorted(files + links) if not _is_hidden(name))
        yield from (path for path in paths if path != skill_file)


class _Unusable(Exception):
    """Its text says what is wrong with a file, in words that follow the file's name."""


def _text_of(path: Path) -> str:
    """Returns a file's text with plain line ends, so that a checkout on Windows gives the same skill."""
    if not path.is_file():
        raise _Unusable("is not an ordinary file.")
    if path.stat().st_size > MAX_FILE:
        raise _Unusable(f"is over {MAX_FILE // 2**20} MiB. Split it into smaller files.")
    content = path.read_bytes()
    if path.name.lower().endswith(_KEY_FILES) or holds_credentials(path.name, content):
        raise _Unusable("seems to hold credentials. Keep those outside a skill.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise _Unusable("is not UTF-8 text. If it is text, save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def _parse(text: str) -> tuple[dict[str, str], str]:
    """Returns the name and the description of a SKILL.md, and its instructions."""
    import yaml

    if not (parts := _FRONT_MATTER.fullmatch(text)):
        raise _Unusable(f"must begin with its name and description between two lines of ---:\n{_EXAMPLE}")
    front = _BARE_VALUE.sub(_quoted, parts[1].replace("\xa0", " "))  # text from a web page has such spaces
    try:
        given = yaml.load(front, yaml.BaseLoader)  # every value stays text
    except yaml.YAMLError as error:
        mark, lines_before = getattr(error, "problem_mark", None), text.count("\n", 0, parts.start(1))
        line = f" at line {lines_before + mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it holds a control character"
        raise _Unusable(f"has invalid YAML{line}: {problem}. Put the whole value in quotes.") from None
    fields = {}
    for key in ("name", "description"):
        value = given.get(key, "") if isinstance(given, dict) else ""
        if not isinstance(value, str):
            raise _Unusable(f"has a {key} that is not text. Put it in quotes.")
        fields[key] = " ".join(value.encode(errors="replace").decode().split())
    if not fields["description"]:
        raise _Unusable(f"has no description, by which a model would choose it. Add one:\n{_EXAMPLE}")
    return fields, parts[2].strip()


def _quoted(field: re.Match[str]) -> str:
    """Quotes a value, in which YAML would refuse a ": " and drop all after a " #". Its lines stay as many."""
    value = json.dumps(" ".join(field[2].split()), ensure_ascii=False)
    return f"{field[1]}: {value}" + "\n" * field[2].count("\n")
