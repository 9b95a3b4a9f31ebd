"""Reads a sales CSV as people save or type it, and refuses what could be read in two ways."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import NamedTuple, TypeVar

from charset_normalizer import from_bytes

from .sales import Sale, Sales, SalesError

MAX_BYTES = 2_000_000
MAX_REGIONS = 50
MAX_TITLE_LINES = 20
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]

# Each column's headings, in order of preference.
HEADINGS = {
    "date": ("date", "order date", "day"),
    "region": ("region", "territory", "area"),
    "product": ("product", "product name", "item"),
    "units": ("units", "units sold", "quantity", "qty"),
    "revenue": ("revenue", "sales", "amount"),
}
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
CURRENCY = re.compile(r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)\b")
TIME = re.compile(r"[T ]\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AP]M)? ?(Z|UTC|[+-]\d\d:?\d\d)?$", re.IGNORECASE)
PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %d %y")

T = TypeVar("T")


class Row(NamedTuple):
    line: int
    date: str
    region: str
    product: str
    units: str
    revenue: str


def read_sales(data: bytes) -> Sales:
    """Reads a CSV in UTF-8, UTF-16 or Windows-1252, with date, region, product, units and revenue columns."""
    if len(data) > MAX_BYTES:
        raise SalesError(f"The file is over the limit of {MAX_BYTES:,} bytes. Keep only the last two weeks.")
    # With no sample to score, a byte order mark wins, then UTF-8. Scoring misjudges short files.
    text = from_bytes(data, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if text is None or "\0" in str(text):
        raise SalesError("The file is not text in a known encoding. Save it as 'CSV UTF-8'.")
    table = list(_rows(unicodedata.normalize("NFC", str(text))))
    rows = [row for row in table if not _is_total(row)]
    if not rows:
        raise SalesError("The file has a header but no sales. Add a row for each sale.")
    for row in rows:
        if "" in row:
            blank = row._fields[row.index("")]
            raise SalesError(f"Line {row.line} has no {blank}. Fill it in, or delete the row.")
    regions, products = _names(rows, "region", limit=MAX_REGIONS), _names(rows, "product")
    days, numbers = _dates(rows), _numbers(table)
    _check_totals(table, numbers)
    sales = []
    for row, day, region, product in zip(rows, days, regions, products, strict=True):
        units = numbers[row.units]
        if units % 1:
            raise SalesError(f"Line {row.line}: {row.units!r} units is a fraction. Write a whole number.")
        sales.append(Sale(day, region, product, int(units), numbers[row.revenue]))
    return Sales(tuple(sales))


def _rows(text: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    start, separator, header = _find_header(lines)
    indexes = _column_indexes(header)
    for index in indexes.values():
        if header.count(header[index]) > 1:
            raise SalesError(f"Line {start}: two columns are called {header[index]!r}. Rename one.")
    named = max(index for index, heading in enumerate(header) if heading) + 1
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for record in reader:
            cells = [" ".join(cell.split()) for cell in record]
            # Blank cells at the end are harmless, unless a split number may have pushed them there.
            if any(cells[named:]) or (len(cells) > len(header) and named > len(indexes) and any(cells)):
                raise SalesError(
                    f"Line {line} has more cells than the header has names. "
                    f"Put quotes round values that contain {separator!r}, or name the extra column."
                )
            cells += [""] * (named - len(cells))
            # Exports that were joined together repeat the header.
            if any(cells) and any(_heading(cells[index]) != header[index] for index in indexes.values()):
                yield Row(line, *(cells[index] for index in indexes.values()))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise SalesError(f"Line {line} is not valid CSV ({error}). Check that its quotes pair up.") from None


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Returns the line number, separator and headings of the first line that names every column."""
    candidates: list[tuple[int, str, list[str]]] = [(1, ",", [])]
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1], start=1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))
            candidates.append((number, separator, [_heading(cell) for cell in cells]))
    number, separator, header = max(candidates, key=lambda found: len(_column_indexes(found[2])))
    if missing := [column for column in HEADINGS if column not in _column_indexes(header)]:
        raise SalesError(
            f"Line {number}: the header has no column for {', '.join(missing)}. "
            f"Start the file with a row that names these columns: {', '.join(HEADINGS)}."
        )
    return number, separator, header


def _heading(cell: str) -> str:
    """Normalises a heading, so that 'Units_Sold (pcs)' becomes 'units sold'."""
    return " ".join(re.findall(r"[^\W_]+", cell.partition("(")[0].casefold()))


def _column_indexes(header: list[str]) -> dict[str, int]:
    found = {column: [name for name in names if name in header] for column, names in HEADINGS.items()}
    return {column: header.index(names[0]) for column, names in found.items() if names}


def _is_total(row: Row) -> bool:
    labels = (row.date, row.region) if row.date else (row.region, row.product)
    return any(TOTAL.fullmatch(label) for label in labels) or (bool(row.revenue) and not any(labels))


def _check_totals(table: list[Row], numbers: dict[str, Decimal]) -> None:
    """Refuses a totals row that does not add up, since it may be a sale that would be left out."""
    overall = section = Decimal(0)
    for row in table:
        if not _is_total(row):
            overall += numbers[row.revenue]
            section += numbers[row.revenue]
        elif row.revenue and all(abs(numbers[row.revenue] - sum_) > 0.005 for sum_ in (overall, section)):
            raise SalesError(
                f"Line {row.line} looks like a total of {row.revenue!r}, but the rows above it "
                f"add up to {overall}. Correct the row or delete it."
            )
        else:
            section = Decimal(0)


def _names(rows: list[Row], column: str, limit: int | None = None) -> list[str]:
    """Returns each row's name in a column. Names that differ only in case take their first spelling."""
    spellings: dict[str, str] = {}
    for row in rows:
        name = getattr(row, column)
        spellings.setdefault(name.casefold(), name)
        if limit and len(spellings) > limit:
            raise SalesError(f"Line {row.line}: {name!r} is past the limit of {limit} {column}s. Merge some.")
    return [spellings[getattr(row, column).casefold()] for row in rows]


def _dates(rows: list[Row]) -> list[date]:
    orders = [("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",)]
    readers = [partial(_date, formats=PLAIN_DATES + order) for order in orders]
    cells = [(row.line, TIME.sub("", row.date)) for row in rows]
    days = _parse_consistently(cells, readers, "date", example="2026-03-31")
    return [days[text] for _, text in cells]


def _date(text: str, formats: tuple[str, ...]) -> date | None:
    text = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", " ".join(re.findall(r"[^\s,./-]+", text)))
    for pattern in formats:
        with suppress(ValueError):
            day = datetime.strptime(text, pattern).date()
            if day.year >= 1900:
                return day
    return None


def _numbers(table: list[Row]) -> dict[str, Decimal]:
    signs: dict[str, int] = {}
    for row in table:
        for sign in CURRENCY.findall(row.revenue):
            signs.setdefault(sign, row.line)
            if len(signs) > 1:
                raise SalesError(f"Line {row.line}: revenue mixes {' and '.join(signs)}. Use one currency.")
    cells = [(row.line, text) for row in table for text in (row.units, row.revenue) if text]
    readers = [partial(_number, point=".", group=","), partial(_number, point=",", group=".")]
    return _parse_consistently(cells, readers, "number", example="1234.50")


def _number(text: str, point: str, group: str) -> Decimal | None:
    text = CURRENCY.sub("", text).replace("\N{MINUS SIGN}", "-").strip()
    text = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)  # Accountants write -5 as (5) or 5-.
    gap = f"[{group} '\N{RIGHT SINGLE QUOTATION MARK}]"
    whole = rf"\d{{0,12}}|[1-9]\d{{0,2}}(?:{gap}\d{{3}}){{1,3}}|[1-9]\d?(?:,\d\d){{1,4}},\d{{3}}"
    match = re.fullmatch(rf"([+-]?) ?({whole})(?:[{point}](\d+))?([eE][+-]?\d\d?)? ?", text)
    if not match or not (match[2] or match[3]):
        return None
    value = Decimal(match[1] + re.sub(r"\D", "", match[2]) + f".{match[3] or 0}{match[4] or ''}")
    # Six places are ample for money, and shed a spreadsheet's noise, as in 0.30000000000000004.
    return Decimal(f"{value:.6f}".rstrip("0")) if abs(value) < 10**12 else None


def _parse_consistently(
    cells: list[tuple[int, str]], readers: list[Callable[[str], T | None]], kind: str, *, example: str
) -> dict[str, T]:
    """Parses all cells by one convention. 13/03/2026 settles what 04/03/2026 means; nothing is guessed."""
    lines: dict[str, int] = {}
    readings: dict[Callable[[str], T | None], dict[str, T]] = {reader: {} for reader in readers}
    fix = f"Write every {kind} like {example}."
    for line, text in cells:
        if text in lines:
            continue
        lines[text] = line
        for reader in list(readings):
            value = reader(text)
            if value is None:
                del readings[reader]
            else:
                readings[reader][text] = value
        if not readings:
            valid = any(reader(text) is not None for reader in readers)
            fault = f"is written unlike the {kind}s before it" if valid else f"is not a {kind}"
            raise SalesError(f"Line {line}: {text!r:.60} {fault}. {fix}")
    for text, line in lines.items():
        meanings = sorted({str(reading[text]) for reading in readings.values()})
        if len(meanings) > 1:
            raise SalesError(f"Line {line}: {text!r} could mean {' or '.join(meanings)}. {fix}")
    return next(iter(readings.values()))
