"""Reads and writes cases as YAML. Scalars follow JSON, so `no`, `12:30` and `2026-03-01` stay text."""

import math
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ...errors import RequestError, explain
from .case import FORMAT, Case

MAX_FILE = 64 * 2**20
_MAX_NESTING = 64
_SUFFIXES = (".yaml", ".yml")
_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(?:0|[1-9][0-9]*)",
    "float": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?",
}
_BaseLoader: Any = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


class _Loader(_BaseLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise _yaml_error("a key must be text", key)
            if key.value in mapping:
                raise _yaml_error(f"{key.value!r:.80} is given twice", key)
            mapping[key.value] = self.construct_object(value, deep=deep)
        return mapping

    def construct_finite(self, node: yaml.ScalarNode) -> float:
        number = float(node.value)
        if math.isinf(number):
            raise _yaml_error(f"{node.value:.20} is too large for a number; quote it if it is text", node)
        return number


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = '"' if re.search("[\r\x85\u2028\u2029]", data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_finite)
_Dumper.add_representer(str, _Dumper.represent_str)
for _kind, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(rf"(?:{_pattern})\Z"), None)


def read_cases(where: Path) -> dict[Path, Case]:
    return {path: read_case(path) for path in case_paths(where)}


def case_paths(where: Path) -> list[Path]:
    """Returns the case files under a folder, at any depth, or the one file that `where` names."""
    if not where.exists():
        raise RequestError(f"There is no {where}. `triga eval add APP RUN --to {where}` makes a first case.")
    found = (path for path in where.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    paths = [where] if where.is_file() else sorted(path for path in found if not path.name.startswith("."))
    if not paths:
        raise RequestError(f"{where} holds no .yaml case. `triga eval add APP RUN --to {where}` makes one.")
    return paths


def read_case(path: Path) -> Case:
    given = _parse(path)
    if not isinstance(given, dict) or "triga_case" not in given:
        raise RequestError(f"{path}: triga_case: A case starts with `triga_case: {FORMAT}`.", code="bad_case")
    if isinstance(given["triga_case"], int) and given["triga_case"] > FORMAT:
        raise RequestError(f"{path}: triga_case: It is of a newer Triga. Upgrade this one.", code="bad_case")
    try:
        return Case.model_validate(given)
    except ValidationError as error:
        raise RequestError(f"{path}: {explain(error)}", code="bad_case") from None


def write_case(case: Case, path: Path) -> None:
    text = yaml.dump(case.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
    temporary = path.with_name(f".{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_text(text, encoding="utf-8")
        _parse(temporary)  # checks that the file is within the size and nesting limits
        temporary.replace(path)
    except OSError as error:
        raise RequestError(f"{path} cannot be written: {error.strerror}.") from None
    except RequestError:
        temporary.unlink()
        raise


def _parse(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE:
            raise RequestError(f"{path}: A case may have {MAX_FILE >> 20} MiB.", code="bad_case")
        content = path.read_bytes()
        _check_shape(content)
        return yaml.load(content, _Loader)
    except OSError as error:
        problem = f"It cannot be read: {error.strerror}"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        source = path.read_text(encoding="utf-8", errors="replace").split("\n")[line - 1 : line]
        problem = f"line {line}: {', '.join(filter(None, [error.context, error.problem]))}"
        problem += f", in {source[0][:80]!r}" if source else ""  # repr reveals tabs and unusual spaces
    except yaml.YAMLError:
        problem = "It is not UTF-8 text, or holds a control character. Save it as UTF-8"
    except ValueError as error:
        problem = f"A value cannot be read: {error!s:.200}"
    raise RequestError(f"{path}: {problem}.", code="bad_case")


def _check_shape(content: bytes) -> None:
    """Rejects aliases, tags and deep nesting before loading, as aliases expand and libyaml recurses."""
    depth = 0
    for event in yaml.parse(content, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_NESTING:
            raise _yaml_error(f"it is nested more than {_MAX_NESTING} deep", event)
        if getattr(event, "tag", None):
            raise _yaml_error("a case takes no tag; quote text that starts with !", event)
        if isinstance(event, yaml.AliasEvent):
            problem = "a case takes no alias; write the value out, or quote text that starts with *"
            raise _yaml_error(problem, event)


def _yaml_error(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)
