"""Reads a PDF's text and draws its pages. Call both through `isolated`: PDFium is not safe for threads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..formats import Unreadable

if TYPE_CHECKING:
    from .images import Picture

MAX_PAGES = 2000
_FEW_WORDS = 100  # characters, such as the stamp or the page number that a scanner adds


@dataclass(frozen=True)
class Page:
    text: str
    is_picture: bool
    """What the page holds is in an image or a drawing, so its text does not stand for it."""


@dataclass(frozen=True)
class Pdf:
    pages: list[Page]
    is_encrypted: bool
    """It opens without a password, but providers refuse it all the same."""


def read_pdf(content: bytes) -> Pdf:
    from pypdfium2 import raw

    document = _opened(content)
    if len(document) > MAX_PAGES:
        raise Unreadable(f"It has {len(document):,} pages, and the limit is {MAX_PAGES:,}. Split it.")
    pages = []
    has_form = document.get_formtype() != raw.FORMTYPE_NONE
    for index in range(len(document)):
        if has_form:  # what was typed into a form is no part of a page's text until then
            raw.FPDFPage_Flatten(unflattened := document[index], raw.FLAT_NORMALDISPLAY)
            unflattened.close()
        page = document[index]
        text = "\n".join(page.get_textpage().get_text_bounded().splitlines()).strip()
        pages.append(Page(text, _is_picture(page, text)))
        page.close()
    return Pdf(pages, raw.FPDF_GetSecurityHandlerRevision(document) != -1)


def draw_pages(content: bytes, numbers: Sequence[int], pixels: int) -> list["Picture"]:
    """Returns a picture of each of these pages, which are numbered from 1."""
    from .images import encoded, fitted, scale_for

    document, pictures = _opened(content), []
    for number in numbers:
        page = document[number - 1]
        image = page.render(scale=scale_for(page.get_size(), pixels)).to_pil().convert("RGB")
        pictures.append(encoded(image.crop((0, 0, *fitted(image.size, pixels)))))  # PDFium rounds up
    return pictures


def _is_picture(page: Any, text: str) -> bool:
    from pypdfium2 import raw

    if not text:
        return any(True for _ in page.get_objects())
    images = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]) if len(text) < _FEW_WORDS else ()
    areas = ((right - left) * (top - bottom) for left, bottom, right, top in (i.get_bounds() for i in images))
    return sum(areas) > page.get_width() * page.get_height() / 4  # a logo is smaller


def _opened(content: bytes) -> Any:
    from pypdfium2 import PdfDocument, PdfiumError, raw

    try:
        document = PdfDocument(content)
    except PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("It is a PDF that needs a password. Save a copy without one.") from None
        raise Unreadable("It is a damaged PDF. Export it again.") from None
    document.init_forms()  # or a form's fields are empty
    return document
