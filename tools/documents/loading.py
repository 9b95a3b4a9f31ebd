"""Opens stored files for their parsers, and keeps what those return. Every function here blocks."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ...utils.recent_cache import RecentCache
from ..files import File
from ..formats import HEAD, Format, Unreadable, format_of
from .isolation import isolated
from .pdfs import Pdf, draw_pages, read_pdf

if TYPE_CHECKING:
    from .images import Picture

T = TypeVar("T")

MAX_BYTES = 50 * 2**20
_CACHE_SIZE = 64 * 2**20  # bytes, roughly
_FAULT_SIZE = 1000

_cache = RecentCache[Any](_CACHE_SIZE)
_cache_lock = threading.Lock()
_parsers = threading.Semaphore(2)  # each may take hundreds of megabytes


def format_in(file: File) -> Format | None:
    with file.open() as content:
        return format_of(content.read(HEAD), file.media_type)


def picture_of(file: File, pixels: int) -> "Picture":
    from .images import read_image  # most apps never need Pillow

    return parsed(file, f"image {pixels}", lambda data: read_image(data, pixels), lambda it: len(it.content))


def pdf_of(file: File) -> Pdf:
    def size_of(pdf: Pdf) -> int:
        return sum(len(page.text) + 200 for page in pdf.pages)

    return parsed(file, "pdf", lambda content: isolated(read_pdf, content), size_of)


def pictures_of_pages(file: File, numbers: Sequence[int], pixels: int) -> list["Picture"]:
    return parsed(
        file,
        f"pages {numbers} {pixels}",
        lambda content: isolated(draw_pages, content, numbers, pixels),
        lambda pictures: sum(len(each.content) for each in pictures),
    )


def parsed(file: File, form: str, parse: Callable[[bytes], T], size_of: Callable[[T], int]) -> T:
    """Returns a form of the file, or raises `Unreadable`. A file never changes, so either is remembered.

    Holding a `File` that can be opened shows that its owner has been checked, and that it still exists.
    """
    if file.size > MAX_BYTES:
        raise Unreadable(f"It is over {MAX_BYTES // 2**20} MiB. Split it, or make it smaller.")
    key = f"{file} {form}"
    if (found := _recalled(key)) is None:
        with _parsers:
            if (found := _recalled(key)) is None:  # the tasks of a team ask for one file together
                try:
                    found = parse(file.read_bytes())
                    size = size_of(found)
                except Unreadable as fault:
                    found, size = Unreadable(str(fault)), _FAULT_SIZE  # its traceback holds the content
                with _cache_lock:
                    _cache.put(key, found, size)
    if isinstance(found, Unreadable):
        raise Unreadable(str(found))
    return cast("T", found)


def _recalled(key: str) -> Any:
    with _cache_lock:
        return _cache.get(key)
