"""Imports an app from its address, and packages it for workers in other processes."""

import importlib
import importlib.util
import inspect
import os
import pickle
import sys
import traceback
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

from platformdirs import user_cache_path

from ...errors import DefinitionError, TrigaError
from ...runtime.models.chain import as_chain
from ...runtime.skills import SkillsByAgent, shipped_skills
from ...tools.blobs import Blobs
from ...tools.remote.listings import Listing, shipped_listings
from ...utils.processes import STACK_VARIABLE
from ..versions.blueprint import Blueprint
from ..versions.digests import Wording, restore_wording, wording_of
from ..versions.first_version import first_names
from ..versions.sources import Sources
from . import bundles
from .bundles import UNLOADABLE
from .read_only import refuse_writes_into

is_loading: ContextVar[bool] = ContextVar("is_loading", default=False)
"""True while an app's module is being imported, when it must not start runs of its own."""
_ON_DISK = Sources({}, {})  # no snapshot, so every module is imported from the disk


def split_address(address: str) -> tuple[str, str]:
    """Splits `file.py`, `file.py:name` or `module:name` into the file or module, and the app's name."""
    where, _, name = address.rpartition(":")
    return (address, "") if address.endswith(".py") or not where else (where, name)


def home_of(address: str) -> Path:
    """Returns the folder from which the app at that address is imported."""
    where = split_address(address)[0]
    return Path(where).absolute().parent if where.endswith(".py") else Path.cwd()


def relative_address(address: str) -> str:
    where, name = split_address(address)
    where = Path(where).name if where.endswith(".py") else where
    return f"{where}:{name}" if name else where


def load_blueprint(address: str, root: Path | None = None, sources: Sources = _ON_DISK) -> Blueprint:
    """Imports the app at `address`, which is relative to `root` or else to the current folder."""
    where, name = split_address(address)
    before = set(sys.modules)
    module = load_module(where, root, sources)
    found = {key: inspect.getattr_static(value, "_blueprint", None) for key, value in vars(module).items()}
    apps = {key: blueprint for key, blueprint in found.items() if isinstance(blueprint, Blueprint)}
    chosen = name or ("app" if len(set(apps.values())) != 1 else next(iter(apps)))
    if chosen in apps:
        # Parsing the import statements would miss a module that the app imported dynamically.
        apps[chosen].modules += [module.__name__, *sys.modules.keys() - before]
        return apps[chosen]
    if not apps:
        raise DefinitionError(f"{where} defines no App. Add one at its top level: app = App(...).")
    fault = f"has no App named {name!r}" if name else "has several apps"
    raise DefinitionError(f"{where} {fault}. Choose from: {', '.join(f'{where}:{key}' for key in apps)}.")


@dataclass(frozen=True)
class AppPackage:
    """What a worker needs to load an app: its address with a bundle or sources, or else the pickled app."""

    version: str
    code_digest: str
    address: str | None = None
    pickled: bytes | None = None
    search_path: list[str] = field(default_factory=list)
    model: str | None = None
    """The name of a model that overrides every model of an app that has an address."""
    bundle: str | None = None
    sources: Sources = _ON_DISK
    listings: dict[str, Listing] = field(default_factory=dict)
    home: str | None = None
    """The folder from which an app that runs in place is imported."""
    wording: Wording = field(default_factory=dict)
    skills: SkillsByAgent = field(default_factory=dict)
    """The skills of an app that runs in place. A bundle and a pickled app hold their own."""

    @classmethod
    def of(cls, blueprint: Blueprint, address: str | None) -> "AppPackage":
        import cloudpickle

        try:
            pickled = None if address else cloudpickle.dumps(blueprint)
        except Exception as error:
            raise DefinitionError(
                f"The app cannot be sent to its workers: {error}. Open connections in a Pool's lifespan, "
                "or define the app at the top of a module, and import that."
            ) from error
        package = cls(
            blueprint.version,
            blueprint.code_digest,
            pickled=pickled,
            search_path=[str(Path(folder).absolute()) for folder in sys.path],
            model=blueprint.override and blueprint.override.name,
            listings=blueprint.listings(),
        )
        if not address:
            return package
        return replace(
            package,
            address=relative_address(address),
            sources=Sources.loaded_from(home_of(address)) | blueprint.sources,
            home=str(home_of(address)),
            wording=wording_of(list(blueprint.entries.values())),
            skills=blueprint.skills(),
        )

    def open(self, blobs: Blobs) -> Blueprint:
        before = shipped_listings.set(self.listings)
        try:
            blueprint = self._open(blobs)
        except DefinitionError as error:
            raise DefinitionError(error.message, code=UNLOADABLE) from error
        finally:
            shipped_listings.reset(before)
        blueprint.version = self.version
        return blueprint

    def _open(self, blobs: Blobs) -> Blueprint:
        sys.path[:] = dict.fromkeys([*self.search_path, *sys.path])
        if self.address is None:
            loading = is_loading.set(True)
            try:
                return pickle.loads(self.pickled or b"")
            finally:
                is_loading.reset(loading)
        self.sources.install()
        root = Path(self.home) if self.home else None
        if self.bundle:
            cache = Path(os.environ.get(STACK_VARIABLE) or user_cache_path("triga"), "code")
            root = bundles.unpack(blobs, self.bundle, cache)
            refuse_writes_into(root)
        before = shipped_skills.set(bundles.skills_in(root) if self.bundle and root else self.skills)
        try:
            blueprint = load_blueprint(self.address, root, self.sources)
        finally:
            shipped_skills.reset(before)
        if not self._matches_digest(blueprint):
            raise DefinitionError(
                f"{self.address} now defines other agents or tools than when its version began. "
                "A file, a variable or a library that it reads has changed."
            )
        restore_wording(list(blueprint.entries.values()), self.wording)
        blueprint.override = as_chain(self.model)
        return blueprint

    def _matches_digest(self, blueprint: Blueprint) -> bool:
        if blueprint.code_digest == self.code_digest:
            return True
        # A bundle that Triga 0.1.0 shipped has that release's digest.
        return bool(self.bundle) and first_names(blueprint).code_digest == self.code_digest


def load_module(where: str, root: Path | None = None, sources: Sources = _ON_DISK) -> ModuleType:
    root = root or Path.cwd()
    path = root / where
    is_file = where.endswith(".py") or "/" in where
    if is_file and not (str(path) in sources.texts or (path.is_file() and path.suffix == ".py")):
        raise DefinitionError(
            f"There is no Python file {where}. APP is file.py, file.py:name or module:name."
        )
    folder = str(path.parent if is_file else root)
    sys.path[:] = dict.fromkeys([folder, *sys.path])
    loading = is_loading.set(True)
    try:
        return _import_file(path, sources) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        raise DefinitionError(_explain(where, error)) from error
    finally:
        is_loading.reset(loading)


def _import_file(path: Path, sources: Sources) -> ModuleType:
    name = path.stem.replace(".", "_")
    if known := sys.modules.get(name):
        if getattr(known, "__file__", None) == str(path):
            return known
        name = f"triga_app_{name}"  # the file shares its name with a module that is in use
    spec = sources.spec_of(name, str(path))
    assert spec and spec.loader, "every .py file has a loader"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _explain(where: str, error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        place = f"{error.filename}:{error.lineno}" if error.filename and error.lineno else where
        return f"{place}: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    if not frames:
        return f"{where!r} cannot be imported ({error}). APP is file.py, file.py:name or module:name."
    what = error.message if isinstance(error, TrigaError) else f"{type(error).__name__}: {error}"
    if isinstance(error, ImportError) and "no known parent package" in what:
        what += ". Name the app by its module, as in package.module:app."
    return f"{frames[-1].filename}:{frames[-1].lineno}: {what}"
