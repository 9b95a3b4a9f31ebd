"""`File`, a reference that every node can open, and the store behind it."""

import contextlib
import copy
import json
import mimetypes
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import PureWindowsPath
from typing import Any, BinaryIO, ClassVar

from pydantic import GetJsonSchemaHandler, ValidationInfo
from pydantic_core import core_schema

from ..errors import NotFound, RequestError
from .blobs import Blobs
from .identity import Identity, own_key
from .taint import Taint

FILE_ID = re.compile(r"file_[0-9a-f]{20}")
UPLOAD = "an uploaded file"
_MOST_WORDS = 5
_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}|[^\W\d_A-Za-z]{2,6}")


@dataclass(frozen=True)
class File:
    """A stored file. Models see and pass its `id`; code gets its content."""

    id: str
    name: str
    size: int
    media_type: str
    # Set by the store. It is no field, so nothing that writes or reads a File as data can touch it.
    _open: ClassVar[Callable[[], BinaryIO] | None] = None

    def open(self) -> BinaryIO:
        if self._open is None:
            raise RequestError(f"{self.name} is held by the service. Fetch it with client.download().")
        return self._open()

    def read_bytes(self) -> bytes:
        with self.open() as content:
            return content.read()

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def _validate(cls, value: Any, info: ValidationInfo) -> "File":
        if isinstance(value, File):
            return value
        if not isinstance(info.context, FileStore):
            try:
                return cls(value["id"], value["name"], value["size"], value["media_type"])
            except (KeyError, TypeError):
                raise ValueError("A file is an object with id, name, size and media_type") from None
        # Only the ID is believed: a model may have made up the rest.
        try:
            return info.context.get(str(value.get("id") if isinstance(value, dict) else value))
        except NotFound as error:
            raise ValueError(error.message) from None

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            cls._validate, serialization=core_schema.plain_serializer_function_ser_schema(cls.describe)
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        text = {"type": "string"}
        if handler.mode == "validation":
            return text | {"description": "The id of a file, which starts with file_"}
        fields = {"id": text, "name": text, "size": {"type": "integer"}, "media_type": text}
        return {"type": "object", "properties": fields, "required": list(fields)}


class FileStore:
    """One folder per file. The name is only ever data, so it cannot choose where anything is written."""

    def __init__(self, blobs: Blobs, owner: Identity | None = None) -> None:
        self._blobs = blobs
        self._owner = owner and [owner.tenant, owner.user]
        self._taint = self._taint_of_uploads = Taint()
        self._run_id: str | None = None
        self.saved_untainted: list[str] = []

    def of(self, owner: Identity, taint: Taint | None = None, *, uploads: Taint | None = None) -> "FileStore":
        """Has only the owner's files. Those that it gets add to `taint`, and those that it saves bear it.

        A tool may keep what it has read in a cache, so to get an upload counts as reading it. Code that
        shows no model the content gives `uploads`, which then takes their mark instead.
        """
        store = FileStore(self._blobs, owner)
        store._taint = taint or Taint()
        store._taint_of_uploads = uploads or store._taint
        return store

    def in_run(self, run_id: str) -> "FileStore":
        """Notes each file that it saves, so that it is deleted with the run even if no event names it."""
        store = copy.copy(self)
        store._run_id = run_id
        return store

    def save(self, name: str, content: BinaryIO, *, is_upload: bool = False) -> File:
        """An upload is untrusted for whoever reads it, and for all if its name is a sentence."""
        name = "".join(filter(str.isprintable, PureWindowsPath(name).name)).strip(". ")[-200:] or "file"
        file_id = f"file_{secrets.token_hex(10)}"
        if self._run_id:
            self._blobs.write(f"values/{self._run_id}/{file_id}", BytesIO())
        self._blobs.write(f"files/{file_id}/content", content)
        media_type, compression = mimetypes.guess_type(name)
        facts = {"name": name, "media_type": (not compression and media_type) or "application/octet-stream"}
        is_wordy = is_upload and len(_WORD.findall(name.rpartition(".")[0] or name)) > _MOST_WORDS
        untrusted = self._taint.source or (f"the name of {UPLOAD}" if is_wordy else None)
        if not untrusted:
            self.saved_untainted.append(file_id)
        origin = {"owner": self._owner, "untrusted": untrusted, "is_upload": is_upload}
        self._keep(file_id, facts | origin | {"size": content.tell()})
        return self.get(file_id)

    def get(self, file_id: str) -> File:
        facts = self._facts(file_id)
        self._taint.add(facts["untrusted"])
        if facts.get("is_upload"):
            self._taint_of_uploads.add(UPLOAD)
        file = File(file_id, facts["name"], facts["size"], facts["media_type"])
        object.__setattr__(file, "_open", lambda: self._blobs.open(f"files/{file_id}/content"))
        return file

    def taint_saved(self) -> None:
        """Gives the files that it has saved a mark that came only afterwards."""
        for file_id in self.saved_untainted:
            with contextlib.suppress(NotFound):
                self._keep(file_id, self._facts(file_id) | {"untrusted": self._taint.source})

    def use(self, file_id: str) -> File:
        """Gets a file, and starts its retention afresh."""
        self._keep(file_id, self._facts(file_id))
        return self.get(file_id)

    def saved_by(self, run_id: str) -> list[str]:
        """The IDs of the files that a run has noted among its large values."""
        return list(filter(FILE_ID.fullmatch, self._blobs.names_in(f"values/{run_id}")))

    def remove(self, file_id: str, owner: str) -> None:
        """Leaves it if `owner` is not the `own_key` of its user. Safe to repeat after a crash."""
        with contextlib.suppress(NotFound):  # a crash may have left only its content
            whose = self._facts(file_id)["owner"]
            if not whose or own_key(Identity(tenant=whose[0], user=whose[1])) != owner:
                return
        self._blobs.remove(f"files/{file_id}/content")  # first, since a repeat finds it by its facts
        self._blobs.remove(f"files/{file_id}")

    def remove_unused_since(self, timestamp: float) -> None:
        for file_id in self._blobs.names_in("files"):
            for part in ("facts.json", "content"):  # a crash may have left only its content
                with contextlib.suppress(FileNotFoundError):
                    if self._blobs.written_at(f"files/{file_id}/{part}") < timestamp:
                        self._blobs.remove(f"files/{file_id}")
                    break

    def _keep(self, file_id: str, facts: dict[str, Any]) -> None:
        self._blobs.write(f"files/{file_id}/facts.json", BytesIO(json.dumps(facts).encode()))

    def _facts(self, file_id: str) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError):
            facts = FILE_ID.fullmatch(file_id) and json.loads(self._blobs.read(f"files/{file_id}/facts.json"))
            if facts and self._owner in (None, facts["owner"]):
                return facts
        raise NotFound(f"There is no file with the id {file_id!r:.80}. A file's id starts with file_.")


class Files:
    """`ctx.files`: iterates over the run's input files, and stores new ones."""

    def __init__(self, store: FileStore, input_ids: Sequence[str]) -> None:
        self._store = store
        self._input_ids = input_ids

    def __iter__(self) -> Iterator[File]:
        return map(self.get, self._input_ids)

    def __len__(self) -> int:
        return len(self._input_ids)

    def get(self, file_id: str) -> File:
        return self._store.get(file_id)

    def save(self, name: str, content: bytes | str) -> File:
        return self._store.save(name, BytesIO(content.encode() if isinstance(content, str) else content))
