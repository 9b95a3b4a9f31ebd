"""Stores the images and files of a chat request, and puts a marker in the place of each."""

import base64
import hashlib
import mimetypes
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import PurePath

from ...errors import NotFound, RequestError
from ...runtime.context.session_history import file_marker
from ...tools.files import FileStore, safe_name
from .chat_bodies import ChatMessage, ChatPart

MAX_FILES = 20


@dataclass
class ChatFiles:
    ids: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    """These identify the files in every attempt at one request, though each attempt stores them anew."""


@dataclass(frozen=True)
class _Found:
    message: ChatMessage
    position: int
    name: str
    source: bytes | str
    """The content, or the ID of a file that is stored already."""


def store_files(messages: list[ChatMessage], store: FileStore) -> ChatFiles:
    """Stores the newest files of the user's messages, and rewrites their parts as text. It blocks.

    A fault in the last message raises `RequestError`. One in an earlier message leaves that part out.
    """
    found: list[_Found] = []
    for message in (each for each in messages if each.role == "user"):
        for position, part in enumerate(message.parts):
            try:
                if part.is_file:
                    found.append(_Found(message, position, *_read(part, store)))
            except RequestError:
                if message is messages[-1]:
                    raise
    if sum(each.message is messages[-1] for each in found) > MAX_FILES:
        raise RequestError(f"A message may hold {MAX_FILES} files. Send more through /v1/runs.")
    files, names = ChatFiles(), set[str]()
    for number, each in list(enumerate(found, 1))[-MAX_FILES:]:
        if isinstance(each.source, str):
            file, digest = store.get(each.source), each.source
        else:
            # The marker finds its file by name, and clients call every pasted image the same.
            path = PurePath(each.name)
            name = f"{path.stem}-{number}{path.suffix}" if each.name in names else each.name
            file = store.save(name, BytesIO(each.source), is_upload=True)
            digest = hashlib.sha256(each.source).hexdigest()
        names.add(file.name)
        files.ids += [] if file.id in files.ids else [file.id]
        files.digests.append(digest)
        each.message.parts[each.position] = ChatPart(type="text", text=file_marker(file.name))
    return files


def _read(part: ChatPart, store: FileStore) -> tuple[str, bytes | str]:
    if part.type == "image_url":
        url = part.image_url.get("url") if isinstance(part.image_url, dict) else part.image_url
        if not (isinstance(url, str) and url.startswith("data:")):
            raise RequestError("Triga fetches no URL. Send the image itself, as data:image/png;base64,...")
        return _decoded(url, "image")
    given = part.file if isinstance(part.file, dict) else {}
    if isinstance(data := given.get("file_data"), str):
        return _decoded(data, str(given.get("filename") or "file"))
    try:
        file = store.get(str(given.get("file_id")))
    except NotFound:
        message = "A file part needs file_data, or the file_id of one of your uploads to /v1/files."
        raise RequestError(message, code="unknown_file") from None
    return file.name, file.id


def _decoded(data: str, name: str) -> tuple[str, bytes]:
    """Decodes a data URL or bare base64, and gives the name the extension of its media type."""
    header, _, encoded = data.rpartition(",")
    encoded = "".join(encoded.split()).rstrip("=")
    try:
        content = base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True)
    except ValueError:
        content = b""
    if not content:
        raise RequestError(f"The data of {name!r:.80} is not base64. Send it as data:TYPE;base64,DATA.")
    name = safe_name(name)
    if not PurePath(name).suffix:
        name += mimetypes.guess_extension(header.removeprefix("data:").partition(";")[0]) or ""
    return name, content
