"""Reads a batch of goals from CSV or JSON Lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from ..errors import RequestError
from ..tools.results import to_text
from .goals import parse_json, read_file

MAX_BYTES = 256 * 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SEPARATORS = ",;\t|"
_MAX_HEADER_ROW = 20  # rows
_PLACEHOLDER = re.compile(r"\{([^{}\"]+)\}")


@dataclass(frozen=True)
class Row:
    line: int
    goal: str
    input: dict[str, Any] | None


def read_batch(path: Path, template: str | None) -> list[Row]:
    """Reads a batch. A row's goal is its `goal` column or the filled-in `template`; the rest is its input."""
    content = read_file(path, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise RequestError(f"{path} is over {MAX_BYTES // 2**20} MiB. Split it.")
    # With no sample to score, a byte order mark wins, then UTF-8. Scoring misjudges short files.
    decoded = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    text = str(decoded)
    if decoded is None or "\0" in text:
        raise RequestError(f"{path} is not text in a known encoding. Save it as 'CSV UTF-8' or JSON Lines.")
    wanted = [_normalise(name) for name in _PLACEHOLDER.findall(template)] if template else ["goal"]
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{")
    records = _json_lines(path, text) if is_json else _table(path, text, wanted)
    rows = [_row(path, line, record, template) for line, record in records]
    if not rows:
        raise RequestError(f"{path} has no rows.")
    return rows


def _normalise(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _row(path: Path, line: int, record: dict[str, Any], template: str | None) -> Row:
    columns, used = {_normalise(name): name for name in record}, set()

    def value_of(name: str) -> str:
        column = columns.get(_normalise(name))
        if column is None:
            raise RequestError(f"{path}, line {line}, has no {name!r}. It has: {', '.join(record):.300}.")
        used.add(column)
        return to_text(record[column] if record[column] is not None else "")

    goal = _PLACEHOLDER.sub(lambda found: value_of(found[1]), template) if template else value_of("goal")
    if used and all(record[column] is None or not to_text(record[column]).strip() for column in used):
        raise RequestError(f"{path}, line {line}, has an empty {min(used)!r}. Fill it in, or delete the row.")
    return Row(line, goal, {name: value for name, value in record.items() if name not in used} or None)


def _json_lines(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    example = '{"goal": "..."}, one on each line'
    for line, written in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if written.strip():
            record = parse_json(written, f"{path}, line {line},", example)
            if not isinstance(record, dict):
                raise RequestError(f"{path}, line {line}, is no object. Write it like {example}.")
            yield line, record


def _table(path: Path, text: str, wanted: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    csv.field_size_limit(MAX_BYTES)
    # The separator is the one that gives the widest header. In a file of one column, a line is one cell.
    options = [(separator, _header(_rows(text, separator), wanted)) for separator in _SEPARATORS]
    separator, header = max(options, key=lambda option: len(option[1][1]) if option[1] else 0)
    if header is None:
        raise RequestError(
            f"{path} has no header with {', '.join(map(repr, wanted))} in its first {_MAX_HEADER_ROW} rows. "
            'Add one, or name its columns in a goal, such as "Triage {subject}".'
        )
    start, names = header
    if twice := [name for name, count in Counter(map(_normalise, filter(None, names))).items() if count > 1]:
        raise RequestError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    try:
        for line, cells in _rows(text, separator, strict=True):
            if line <= start or cells == names:
                continue
            if len(names) == 1:
                cells = [separator.join(cells)]
            if len(cells) > len(names):
                raise RequestError(f"{path}, line {line}, has more cells than the header. Quote its text.")
            cells += [""] * (len(names) - len(cells))
            named = (name or f"column {number}" for number, name in enumerate(names, 1))
            yield line, {n: c.strip() for n, c, given in zip(named, cells, names, strict=True) if given or c}
    except csv.Error as error:
        raise RequestError(f"{path} cannot be read as CSV ({error}). Look for a quote left open.") from None


def _rows(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that is not blank, with its line number and without its trailing blank cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=strict)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _header(rows: Iterator[tuple[int, list[str]]], wanted: list[str]) -> tuple[int, list[str]] | None:
    """Finds the header. It skips title rows, which have one cell or lack the columns that the goal names."""
    first = [(line, [cell.strip() for cell in cells]) for line, cells in islice(rows, _MAX_HEADER_ROW)]
    if wanted:
        return next((row for row in first if set(wanted) <= set(map(_normalise, row[1]))), None)
    return next((row for row in first if len(row[1]) > 1), first[0] if first else None)
