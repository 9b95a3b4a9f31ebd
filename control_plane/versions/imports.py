"""Finds the Python files that make up an app, by reading its imports. It runs none of them."""

import ast
import contextlib
import functools
import importlib.util
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from ...tools.checks import is_library
from .sources import Sources, is_triga


def sources_reached_from(modules: Iterable[str], package: str) -> Sources:
    """Returns the author's files that these modules import, directly or not, even inside a function.

    Installed libraries are left out, except for `package`, which is the app's own.
    """
    paths: dict[str, str] = {}
    texts: dict[str, bytes] = {}
    waiting, seen = list(modules), {""}
    while waiting:
        name = waiting.pop()
        if name in seen or is_triga(name):
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        path = _locate(name)[0]
        if not (path and path.endswith(".py") and Path(path).is_file()):
            continue
        if is_library(Path(path)) and (name == "__main__" or name.partition(".")[0] != package):
            continue
        texts[path] = Path(path).read_bytes()
        if name == "__main__":  # in a worker, `__main__` is a different program
            parent = getattr(sys.modules[name], "__package__", None) or ""
        else:
            paths[name] = path
        waiting += _imports_in(texts[path], name if Path(path).name == "__init__.py" else parent)
    return Sources(paths, texts)


def _locate(name: str) -> tuple[str | None, list[str]]:
    """Returns a module's file, and the folders of its submodules."""
    if name in sys.modules:
        known = getattr(sys.modules[name], "__dict__", {})
        return known.get("__file__"), list(known.get("__path__") or ())
    parent = name.rpartition(".")[0]
    # Only the last part is passed, or the finder would need a namespace package's parent to be imported.
    spec = PathFinder.find_spec(name.rpartition(".")[2], _locate(parent)[1] if parent else None)
    return (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])


@functools.lru_cache(maxsize=256)
def _imports_in(text: bytes, package: str) -> tuple[str, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError):  # the real import reports the error
        return ()
    names = []
    for name in (name for node in ast.walk(tree) for name in _modules_imported_by(node)):
        with contextlib.suppress(ImportError):
            names.append(importlib.util.resolve_name(name, package))
    return tuple(name for name in names if name.partition(".")[0] != "__main__")


def _modules_imported_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            yield "." * level + (module or "")
            yield from ("." * level + ".".join(filter(None, (module, alias.name))) for alias in aliases)
        case ast.Call(
            func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            yield name
