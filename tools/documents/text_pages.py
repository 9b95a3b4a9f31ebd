"""Divides text and tables into pages."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ..formats import Unreadable

PAGE = 12_000  # characters
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SEPARATORS = "\t;|,"  # the comma loses a tie, since it is also a decimal mark
_NOT_UNICODE = "[It was read as Windows-1252. If letters look wrong, the user must save it as UTF-8.]"
_SAMPLE = 200  # rows


class _Echo:
    """A file that returns what is written to it, and so makes `writerow` return its line."""

    def write(self, text: str) -> str:
        return text


def read_text(content: bytes, is_table: bool) -> list[str]:
    from charset_normalizer import from_bytes

    # With no sample to score, a byte order mark wins, then UTF-8. Scoring misjudges short files.
    found = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is not None and "\0" in str(found):
        raise Unreadable("It holds NUL characters, so it is not text. Remove them, or save it as UTF-8.")
    if found is None:
        raise Unreadable(
            "It is not text in a known encoding, nor a known kind of document. Save it as UTF-8."
        )
    lines = io.StringIO(str(found), newline=None).readlines()
    rows = _rows_in(lines) if is_table else None
    pages = pages_of(lines) if rows is None else pages_of_table(rows)
    if found.encoding == "cp1252":
        return [f"{_NOT_UNICODE}\n{page}" for page in pages]
    return pages


def pages_of(lines: Iterable[str], heading: str = "") -> list[str]:
    """Fills pages with whole lines, where they fit. Each page but the first begins with `heading`."""
    pages: list[list[str]] = [[]]
    room = PAGE
    for piece in (line[start : start + PAGE] for line in lines for start in range(0, len(line), PAGE)):
        if len(piece) > room:
            pages.append([heading])
            room = PAGE - len(heading)
        pages[-1].append(piece)
        room -= len(piece)
    return ["".join(page).rstrip("\n") for page in pages]


def pages_of_table(table: Iterable[Sequence[str]]) -> list[str]:
    """Writes the rows that hold anything with commas, and repeats the header on each page."""
    rows = [row for row in map(_trimmed, table) if row]
    # A title above the header fills fewer cells than the rows do. The header may leave its corner empty.
    filled = [sum(map(bool, row)) for row in rows[:_SAMPLE]]
    usual = max(Counter(filled).items(), key=lambda each: each[::-1], default=(0, 0))[0]
    header = next((row for row, n in zip(rows, filled, strict=False) if n >= usual - (not row[0])), None)
    line_of = csv.writer(_Echo(), lineterminator="\n").writerow
    heading = line_of(header) if header else ""
    for row in rows[rows.index(header) :] if header else ():
        row += [""] * (len(header or ()) - len(row))
    return pages_of(map(line_of, rows), heading if len(heading) < PAGE // 4 else "")


def _rows_in(lines: list[str]) -> list[list[str]] | None:
    """Returns the rows, or None if no separator fits or a quote is open. The text is then shown as it is."""

    def rows(separator: str, *, strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def regularity(separator: str) -> int:
        widths = Counter(len(row) for row in islice(rows(separator), _SAMPLE) if len(row) > 1)
        return max(widths.values(), default=0)

    try:
        if lines and lines[0].lower().startswith("sep=") and len(lines[0]) == 6:  # Excel's own hint
            hint, *lines = lines
            return list(rows(hint[4], strict=True))
        separator = max(_SEPARATORS, key=regularity)
        is_regular = 2 * regularity(separator) >= sum(bool(line.strip()) for line in lines[:_SAMPLE])
        return list(rows(separator, strict=True)) if is_regular else None
    except (csv.Error, ValueError):
        return None


def _trimmed(row: Sequence[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
