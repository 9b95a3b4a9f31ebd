"""Reads Word documents and spreadsheets into pages of text. Call it through `isolated`."""

import re
import zipfile
from datetime import datetime, time
from io import BytesIO
from typing import Any

from ..formats import Unreadable
from .text_pages import pages_of, pages_of_table

MAX_UNPACKED = 256 * 2**20
_BLOCK_END = re.compile(r"(</(?:p|h\d|li|tr|table)>)(?!</?(?:td|th|p></td)\b)")
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")


def read_office(content: bytes) -> list[str]:
    try:
        return _word_pages(content) if _is_word(content) else _sheet_pages(content)
    except ImportError:
        raise Unreadable(
            "It needs Triga's `documents` extra. In Triga's folder, run: pip install '.[documents]'"
        ) from None
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        if _ENCRYPTED in content or "password" in str(error).lower():
            raise Unreadable("It needs a password. Save a copy without one.") from None
        if "cell limit" in str(error).lower():
            raise Unreadable(
                "A sheet spans too many cells. Clear any far from the data, or split it."
            ) from None
        raise Unreadable(
            "It is damaged, or is not a .docx, .xlsx, .xlsb, .xls or .ods file. Save it as one, or as a PDF."
        ) from None


def _is_word(content: bytes) -> bool:
    if not content.startswith(b"PK"):
        return False
    parts = zipfile.ZipFile(BytesIO(content)).infolist()
    if sum(part.file_size for part in parts) > MAX_UNPACKED:
        raise Unreadable(f"It unpacks to over {MAX_UNPACKED // 2**20} MiB. Split it.")
    return any(part.filename.startswith("word/") for part in parts)


def _word_pages(content: bytes) -> list[str]:
    """Returns plain HTML, which keeps the headings, lists and merged cells."""
    import mammoth

    no_image = mammoth.images.img_element(lambda image: {"src": "not shown"})
    html = mammoth.convert_to_html(BytesIO(content), convert_image=no_image, external_file_access=False).value
    return pages_of(_BLOCK_END.sub("\\1\n", html).splitlines(keepends=True))


def _sheet_pages(content: bytes) -> list[str]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book, pages, contents = CalamineWorkbook.from_filelike(BytesIO(content)), [], []
    for sheet in book.sheets_metadata:
        if sheet.typ != SheetTypeEnum.WorkSheet:
            continue
        name = repr(sheet.name) + ("" if sheet.visible == SheetVisibleEnum.Visible else " (hidden)")
        rows = book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python()
        contents.append(f"{name} from page {len(pages) + 1}")
        own = pages_of_table([_cell_text(cell) for cell in row] for row in rows)
        pages += (f"[Sheet {name}]\n{page}" for page in own)
    if not pages:
        raise Unreadable("It has no sheet of cells. If it is another kind of document, save it as a PDF.")
    if len(contents) > 1:
        pages[0] = f"[The sheets: {', '.join(contents)}.]\n{pages[0]}"
    return pages


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # the digits that a spreadsheet keeps, so 0.1 + 0.2 is 0.3
    return str(cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell)
