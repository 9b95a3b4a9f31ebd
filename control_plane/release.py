"""One version of an app, as plain data: all that the API and the supervisor need to serve it."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..errors import DefinitionError
from ..runtime.models.local.model import LocalModel
from ..runtime.redaction.redaction import Redaction
from ..tools.remote.listings import Listing
from .catalogue import Catalogue
from .shipping import bundles
from .shipping.loading import AppPackage, split_address
from .versions.blueprint import Blueprint
from .worker_groups import WorkerGroup, worker_groups_of

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{12,64}$")]
NOT_KEPT = "Its code was not kept, since the app was defined in a script or started by an earlier Triga."


class Code(BaseModel):
    bundle: Digest
    address: str
    """Within the bundle."""
    code_digest: Digest
    model: str | None = None
    """What was given to replace every model."""
    requirements: list[str] = []
    listings: dict[str, Listing] = {}
    """What its remote tools were, so that every node has the same."""

    @property
    def version(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]


class Release(BaseModel, validate_by_name=True, serialize_by_alias=True):
    catalogue: Catalogue
    worker_groups: list[WorkerGroup] = Field(validation_alias="posts", serialization_alias="posts")
    redaction: Redaction
    code: Code | None = None
    """The bundle of a version that was shipped."""
    kept: Digest | None = None
    """Names the kept code of a version that runs in place. An app that has no address has none."""
    same_as: str | None = None
    """The present name of a version that an earlier Triga named."""
    in_place: str | None = None
    """The name that a shipped version's app has when a service is started from its folder."""
    arguments: dict[str, dict[str, Any]] | None = None
    """The schema of each tool's arguments, by agent and tool. Triga 0.1.0 stored none."""
    local_models: list[str] = []
    """The keys of the local models that it needs."""

    @property
    def version(self) -> str:
        return self.catalogue.version

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Release":
        hosted = (getattr(source, "local", None) for source in blueprint.models())
        return cls(
            catalogue=blueprint.catalogue(),
            worker_groups=worker_groups_of(blueprint),
            redaction=blueprint.policies.redaction,
            arguments=blueprint.argument_schemas(),
            local_models=sorted({model.key for model in hosted if isinstance(model, LocalModel)}),
        )

    def is_run_by(self, version: str) -> bool:
        """Whether an app of that version, which is at hand, is this release's code."""
        return version in (self.version, self.same_as)

    def package(self) -> AppPackage:
        code = self.code
        assert code, "only a bundle can be opened elsewhere"
        return AppPackage(
            code.address,
            None,
            [],
            code.code_digest,
            self.version,
            code.model,
            code.bundle,
            listings=code.listings,
        )


def bundled(blueprint: Blueprint, address: str, requirements: Path | None) -> tuple[Release, bytes]:
    """Its version follows from every file that is shipped, and from what is to be installed."""
    if local := next((model.name for model in blueprint.models() if getattr(model, "local", None)), None):
        raise DefinitionError(f'{local} is hosted only beside an app that is served in place. Use "compat:".')
    where, name = split_address(address)
    is_file = where.endswith(".py")
    bundle = bundles.pack(Path(where).absolute().parent if is_file else Path.cwd())
    where, stem = Path(where).name if is_file else where, where.replace(".", "/")
    if {where, f"{stem}.py", f"{stem}/__init__.py"}.isdisjoint(bundles.names_in(bundle)):
        raise DefinitionError(
            f"{where} would not be shipped. Run this in the folder that it is imported from, and see that "
            "it is neither hidden, a link, nor in a .gitignore."
        )
    release = Release.of(blueprint)
    release.code = Code(
        bundle=bundles.name_of(bundle),
        address=f"{where}:{name}" if name else where,
        code_digest=blueprint.code_digest,
        model=blueprint.override and blueprint.override.name,
        requirements=_requirements_in(requirements) if requirements else [],
        listings={source.key: source.listing for source in blueprint.remote_sources()},
    )
    release.catalogue.version, release.in_place = release.code.version, blueprint.version
    return release, bundle


def _requirements_in(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise DefinitionError(f"The requirements in {path} cannot be read as UTF-8 text: {error}") from None
    if any(re.search(r"://[^/\s]*:[^/\s$]+@", line) for line in lines):
        raise DefinitionError(f"{path} holds a password. Set PIP_INDEX_URL on the nodes, or write ${{NAME}}.")
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]
