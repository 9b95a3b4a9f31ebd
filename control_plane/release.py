"""One version of an app, as plain data: all that the API and the supervisor need to serve it."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..errors import DefinitionError
from ..runtime.redaction.redaction import Redaction
from ..runtime.store.redis.releases import Releases
from ..tools.remote.listings import Listing
from .catalogue import Catalogue
from .shipping import bundles
from .shipping.loading import AppPackage, home_of, relative_address, split_address
from .versions.blueprint import Blueprint
from .worker_groups import WorkerGroup, worker_groups_of

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{12,64}$")]
NO_SNAPSHOT = "Its code was not kept, since the app was defined in a script or started by an earlier Triga."


class Code(BaseModel):
    bundle: Digest
    address: str
    """The app's address, relative to the bundle's root."""
    code_digest: Digest
    model: str | None = None
    """The name of a model that overrides every model of the app."""
    requirements: list[str] = []
    listings: dict[str, Listing] = {}
    """The listings of its remote tools when it was bundled, so that every node has the same tools."""

    @property
    def version(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]


class Release(BaseModel, validate_by_name=True, serialize_by_alias=True):
    catalogue: Catalogue
    worker_groups: list[WorkerGroup] = Field(validation_alias="posts", serialization_alias="posts")
    """The groups of workers that it needs. Releases are stored with these under the key `posts`."""
    redaction: Redaction
    code: Code | None = None
    """The bundle of a version that was shipped."""
    kept: Digest | None = None
    """The name of the source snapshot of a version that runs in place. An app in a script has none."""
    same_as: str | None = None
    """The current ID of this version, if it is stored under the ID that Triga 0.1.0 gave it."""
    in_place: str | None = None
    """The version ID that a bundled app would have if it were run in place, from its folder."""
    arguments: dict[str, dict[str, Any]] | None = None
    """The schema of each tool's arguments, by agent and tool. Triga 0.1.0 stored none."""
    local_models: list[str] = []
    """The keys of the local models that it needs."""

    @property
    def version(self) -> str:
        return self.catalogue.version

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Release":
        return cls(
            catalogue=blueprint.catalogue(),
            worker_groups=worker_groups_of(blueprint),
            redaction=blueprint.policies.redaction,
            arguments=blueprint.argument_schemas(),
            local_models=sorted(blueprint.local_models()),
        )

    @classmethod
    async def load(cls, releases: Releases, version: str) -> "Release | None":
        body = await releases.release(version)
        return cls.model_validate_json(body) if body else None

    def is_run_by(self, version: str) -> bool:
        """Whether an app with that version ID has this release's code."""
        return version in (self.version, self.same_as)

    def package(self) -> AppPackage:
        assert self.code, "only a bundle can be opened elsewhere"
        fields = {name: value for name, value in self.code if name != "requirements"}
        return AppPackage(version=self.version, **fields)


def bundle_release(blueprint: Blueprint, address: str, requirements: Path | None) -> tuple[Release, bytes]:
    """Returns the app's release and its packed folder. The version covers every file and requirement."""
    local = next((model.name for model in blueprint.models() if getattr(model, "local", None)), None)
    if local:
        raise DefinitionError(f'{local} is hosted only beside an app that is served in place. Use "compat:".')
    bundle, address = bundles.pack(home_of(address), blueprint.skills()), relative_address(address)
    where = split_address(address)[0]
    stem = where.replace(".", "/")
    if {where, f"{stem}.py", f"{stem}/__init__.py"}.isdisjoint(bundles.names_in(bundle)):
        raise DefinitionError(
            f"{where} would not be shipped. Run this in the folder that it is imported from, and see that "
            "it is neither hidden, a link, nor in a .gitignore."
        )
    release = Release.of(blueprint)
    release.code = Code(
        bundle=bundles.name_of(bundle),
        address=address,
        code_digest=blueprint.code_digest,
        model=blueprint.override and blueprint.override.name,
        requirements=_requirements_in(requirements) if requirements else [],
        listings=blueprint.listings(),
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
