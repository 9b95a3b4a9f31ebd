"""`read_document`: the built-in tool with which a model reads a file, one page at a time."""

from pathlib import PurePath
from typing import Any

from ...errors import ToolError
from ..context import Context
from ..definition import tool
from ..files import File
from ..formats import Unreadable, may_be_visual
from .isolation import isolated
from .loading import format_in, parsed, pdf_of, picture_of, pictures_of_pages
from .office import read_office
from .text_pages import read_text


@tool(effect="read")
def read_document(ctx: Context, file: File, page: int = 1) -> Any:
    """Read one page of a text, CSV, Word, Excel or PDF file, or look at an image.

    Args:
        page: The page's number, from 1. The result says how many there are.
    """
    try:
        match format_in(file):
            case "image":
                return file if may_be_visual(file.media_type) else _saved_picture(ctx, file)
            case "pdf":
                return _pdf_page(ctx, file, page)
            case "office":
                pages = parsed(file, "text", lambda content: isolated(read_office, content), _size_of)
            case None:
                is_table = file.name.lower().endswith((".csv", ".tsv"))
                pages = parsed(file, "text", lambda content: isolated(read_text, content, is_table), _size_of)
    except Unreadable as fault:
        raise ToolError(f"{file.name} cannot be read. {fault}", code="file_unreadable") from None
    return f"{_heading(file, page, len(pages))}\n{pages[page - 1] or '[It is empty.]'}"


def _pdf_page(ctx: Context, file: File, number: int) -> Any:
    pages = pdf_of(file).pages
    heading, page = _heading(file, number, len(pages)), pages[number - 1]
    if not page.is_picture:
        return f"{heading}\n{page.text or '[It is empty.]'}"
    return [f"{heading}\n{page.text}".strip(), _saved_picture(ctx, file, number)]


def _saved_picture(ctx: Context, file: File, page: int | None = None) -> File:
    """Saves an image, or a PDF's page, under a name that says what it is, so that the model is shown it."""
    from .images import MAX_PIXELS

    picture = pictures_of_pages(file, [page], MAX_PIXELS)[0] if page else picture_of(file, MAX_PIXELS)
    stem = PurePath(file.name).stem + (f"-page-{page}" if page else "")
    return ctx.files.save(f"{stem}.{picture.media_type.removeprefix('image/')}", picture.content)


def _heading(file: File, page: int, count: int) -> str:
    if not 1 <= page <= count:
        raise ToolError(f"page: it must be from 1 to {count} for {file.name} (got {page}).")
    return f"[Page {page} of {count}.]"


def _size_of(pages: list[str]) -> int:
    return 1000 + sum(map(len, pages))
