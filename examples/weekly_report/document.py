"""Writes the report as a Word document. Its figures come from the data, never from the prose."""

from __future__ import annotations

import io
import re
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import TYPE_CHECKING

from .sales import Figures, Overview, Sales, overview, region_figures

# python-docx is imported where it is used, so that only the process that writes pays for it.
if TYPE_CHECKING:
    from docx.document import Document

TITLE = "Weekly sales report"
NAVY, GREY, INK, GREEN, RED = "1F4E79", "66717D", "22272E", "1E7B45", "B3261E"
# Name: size, colour, bold, space before, space after. Sizes are in points.
STYLES = {
    "Normal": (10.5, INK, False, 0, 6),
    "Title": (26, NAVY, True, 0, 6),
    "Subtitle": (10.5, GREY, False, 0, 6),
    "Heading 1": (14, NAVY, True, 16, 6),
    "Heading 2": (12, INK, True, 12, 2),
    "Caption": (9, GREY, False, 4, 4),
    "Body Text": (9.5, INK, False, 3, 3),
    "Footer": (8, GREY, False, 0, 0),
}
# Heading: width in inches.
COLUMNS = {
    "Region": 1.4,
    "Revenue": 1.1,
    "Previous week": 1.2,
    "Change": 0.8,
    "Units": 0.7,
    "Best product": 1.3,
}
FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_document(
    sales: Sales, *, summary: str, commentary: dict[str, str], chart: bytes | None, byline: str
) -> bytes:
    """Returns the .docx file. `commentary` maps regions to prose; an unknown region raises SalesError."""
    from docx.shared import Inches

    comments = [(region_figures(sales, name).region, text) for name, text in commentary.items()]
    totals = overview(sales)
    regions = sorted((region_figures(sales, name) for name in sales.regions), key=lambda each: -each.revenue)
    week = f"{_day(totals.week_start)} to {_day(totals.week_end)}"

    document = _blank_document(author=_clean(byline), footer=f"{TITLE}, {week}")
    document.add_heading(TITLE, 0)
    document.add_paragraph(_clean(f"{week}\n{byline}".strip()), "Subtitle")
    document.add_heading("Summary")
    _add_prose(document, summary)
    document.add_heading("Figures")
    _add_table(document, [*((each.region, each) for each in regions), ("Total", totals)])
    document.add_paragraph(_table_note(totals), "Caption")
    if chart is not None:
        document.add_heading("Revenue by region")
        document.add_picture(io.BytesIO(chart), width=Inches(6.5))
    document.add_heading("Regions")
    for each in regions:
        document.add_heading(_clean(each.region), 2)
        facts = f"Revenue {_money(each.revenue)}  ·  Units {each.units:,}  ·  Change {_change(each)}"
        document.add_paragraph(facts, "Caption")
        _add_prose(document, "\n\n".join(text for region, text in comments if region == each.region))
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def count_images(document: bytes) -> int:
    """Counts the pictures in the text of a .docx file."""
    import docx

    return len(docx.Document(io.BytesIO(document)).inline_shapes)


def _blank_document(*, author: str, footer: str) -> Document:
    import docx
    from docx.shared import Inches, Pt, RGBColor
    from docx.styles.style import ParagraphStyle

    document = docx.Document()
    for name, (size, colour, bold, before, after) in STYLES.items():
        style = document.styles[name]
        assert isinstance(style, ParagraphStyle)
        style.element.remove_all("w:rPr")  # The template's theme fonts would win over the font set here.
        style.font.name, style.font.size, style.font.bold = "Arial", Pt(size), bold
        style.font.color.rgb = RGBColor.from_string(colour)
        style.paragraph_format.space_before, style.paragraph_format.space_after = Pt(before), Pt(after)
    section = document.sections[0]
    section.left_margin = section.right_margin = Inches(1)
    section.top_margin = section.bottom_margin = Inches(0.85)
    section.footer.paragraphs[0].text = footer
    properties = document.core_properties
    properties.title, properties.author, properties.comments = TITLE, author[:255], ""
    properties.created = properties.modified = datetime.now(UTC)
    return document


def _add_table(document: Document, rows: list[tuple[str, Figures]]) -> None:
    from docx.enum.table import WD_TABLE_ALIGNMENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Inches, RGBColor

    lines = [list(COLUMNS)]
    for name, each in rows:
        amounts = [_money(each.revenue), _money(each.previous_revenue), _change(each), f"{each.units:,}"]
        lines.append([name, *amounts, each.best_product or "n/a"])
    table = document.add_table(0, len(COLUMNS))
    table.autofit, table.alignment = False, WD_TABLE_ALIGNMENT.CENTER
    for column, width in zip(table.columns, COLUMNS.values(), strict=True):
        column.width = Inches(width)
    for number, line in enumerate(lines):
        is_header, is_total = number == 0, number == len(rows)
        stripe = "FFFFFF" if number % 2 else "F4F7FA"
        fill = {0: NAVY, len(rows): "DCE6F0"}.get(number, stripe)
        for cell, heading, text in zip(table.add_row().cells, COLUMNS, line, strict=True):
            shading = OxmlElement("w:shd", {qn("w:val"): "clear", qn("w:fill"): fill})
            cell._tc.get_or_add_tcPr().append(shading)  # python-docx has no public way to shade a cell.
            paragraph = cell.paragraphs[0]
            paragraph.style = "Body Text"
            paragraph.alignment = WD_ALIGN_PARAGRAPH.LEFT if heading == "Region" else WD_ALIGN_PARAGRAPH.RIGHT
            run = paragraph.add_run(_clean(text))
            run.bold = is_header or is_total
            colour = {"+": GREEN, "-": RED}.get(text[0], INK) if heading == "Change" else INK
            run.font.color.rgb = RGBColor.from_string("FFFFFF" if is_header else colour)
    table.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # Repeats on each page.


def _add_prose(document: Document, text: str) -> None:
    document.paragraphs[-1].paragraph_format.keep_with_next = bool(text.strip())
    for paragraph in re.split(r"\n\s*\n", _clean(text)):
        if paragraph.strip():
            document.add_paragraph(paragraph.strip())


def _table_note(totals: Overview) -> str:
    note = "Amounts are in the currency of the sales file."
    if totals.previous_revenue is None:
        return f"{note} It has no previous week to compare with."
    if totals.days_with_sales != totals.previous_days_with_sales:
        days = f"{totals.days_with_sales} this week, {totals.previous_days_with_sales} the week before"
        return f"{note} The weeks differ in days with sales: {days}."
    return note


def _clean(text: str) -> str:
    return FORBIDDEN_IN_XML.sub(" ", text.replace("\r\n", "\n"))


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _money(amount: Decimal | None) -> str:
    return "n/a" if amount is None else f"{amount.quantize(Decimal('0.01'), ROUND_HALF_UP):,}"


def _change(figures: Figures) -> str:
    if figures.change_percent is None:
        return "n/a"
    return f"{figures.change_percent:+}%" if figures.change_percent else "0.0%"
