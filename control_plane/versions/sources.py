"""An app's Python files as they were when it was started, for workers that import it later.

Each module keeps its own `__file__`, so whatever lies beside it is still found there.
"""

import hashlib
import importlib.util
import linecache
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from ...tools.checks import is_library


def is_triga(module: str) -> bool:
    return module.partition(".")[0] == "triga"


@dataclass(frozen=True)
class Sources:
    """The text of Python files. Once installed, it is an import hook that takes priority over the disk."""

    paths: dict[str, str]  # by module
    texts: dict[str, bytes]  # by path

    @classmethod
    def loaded_from(cls, root: Path) -> "Sources":
        paths = {}
        for name, module in list(sys.modules.items()):
            path = Path(getattr(getattr(module, "__spec__", None), "origin", None) or "")
            is_own = path.is_relative_to(root) and not is_library(path) and not is_triga(name)
            if is_own and path.suffix == ".py" and path.is_file():
                paths[name] = str(path)
        return cls(paths, {path: Path(path).read_bytes() for path in paths.values()})

    def __or__(self, other: "Sources") -> "Sources":
        return Sources(self.paths | other.paths, self.texts | other.texts)

    @property
    def contents(self) -> list[str]:
        """The hash of each file, which depends neither on where the app is nor on how it is imported."""
        return sorted(hashlib.sha256(text).hexdigest() for text in self.texts.values())

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self.texts.items())).encode()).hexdigest()[:12]

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for path, text in self.texts.items():  # for tracebacks, and for the digest of the tools
            linecache.cache[path] = len(text), None, importlib.util.decode_source(text).splitlines(True), path

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name in self.paths:
            return self.spec_of(name, self.paths[name])
        is_parent = any(module.startswith(f"{name}.") for module in self.paths)
        # A package with no `__init__.py` has no text to keep, and its folder may since have gone.
        is_gone = is_parent and not PathFinder.find_spec(name, *where)
        return ModuleSpec(name, None, is_package=True) if is_gone else None

    def spec_of(self, name: str, path: str) -> ModuleSpec | None:
        text = self.texts.get(path)

        class SnapshotLoader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return compile(text or b"", path, "exec", dont_inherit=True)

        loader = None if text is None else SnapshotLoader(name, path)
        return importlib.util.spec_from_file_location(name, path, loader=loader)
