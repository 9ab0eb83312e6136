"""Scattered points from the named columns of a CSV file."""

import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.layout import MAX_POINTS, Selection
from qiren.dnnlib.media.numbers import Numbers

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t| "
_LINES_TO_THE_HEADER = 100
_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_columns(path: Path, selection: Selection) -> Numbers:
    """The points in a table. A value may be missing, but a coordinate may not."""
    axes, channels = selection.coordinates or (), selection.values or ()
    if not (axes and channels):
        raise UserError(f"name the columns of {path}, as in --coordinates x,y --values height")
    names = [*axes, *channels]
    if len(set(map(_plain, names))) < len(names):
        raise UserError("--coordinates and --values name a column twice")
    numbers = _Numbers()
    try:
        table = np.fromiter(
            (
                numbers.read(cell, line, name, name in channels)
                for line, cells in _rows(path, names)
                for name, cell in zip(names, cells, strict=True)
            ),
            np.float64,
        ).reshape(-1, len(names))
        numbers.check()
    except (UserError, csv.Error) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    if not len(table):
        raise UserError(f"{path} has no rows below its header")
    values = table[:, len(axes) :]
    return Numbers(
        values[:, 0] if len(channels) == 1 else values, table[:, : len(axes)], channels, axes
    )


def _rows(path: Path, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """The number of each line that is not empty, and its cells in these columns."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        head = list(itertools.islice(file, _LINES_TO_THE_HEADER))
        skipped, delimiter, header = _find_header(head, names)
        places = [header.index(_plain(name)) for name in names]
        rest: Iterator[str] = itertools.chain(head[skipped:], file)
        rest = (x.replace("\t", " ") for x in rest) if delimiter == " " else rest
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        last = 0, list[str]()
        for row in reader:
            line = skipped + reader.line_num
            if line - skipped > MAX_POINTS:
                raise UserError(f"it exceeds the limit of {MAX_POINTS:,} points")
            if not "".join(row).strip() or (row[0].startswith("#") and len(row) < len(header)):
                continue
            if len(row) <= max(places) or "".join(row[len(header) :]).strip():
                raise UserError(f"line {line} has {len(row)} cells, and the header {len(header)}")
            yield line, [row[place] for place in places]
            last = line, row
    if any(_plain(cell).strip(":") in _SUMMARIES for cell in last[1]):
        raise UserError(f"line {last[0]} sums up the others, and is no point; remove it")


def _find_header(lines: Sequence[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of the first line that holds all names, its delimiter and its cells."""
    comments_last = sorted(enumerate(lines, 1), key=lambda pair: pair[1].startswith("#"))
    for (number, line), delimiter in itertools.product(comments_last, _DELIMITERS):
        cells = next(
            csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), []
        )
        header = list(map(_plain, cells))
        if counts := [header.count(_plain(name)) for name in names]:
            if min(counts) and max(counts) > 1:
                raise UserError(
                    f"it has several columns named {names[counts.index(max(counts))]!r}"
                )
            if min(counts):
                return number, delimiter, header
    first = next(filter(None, map(str.strip, lines)), "")
    if "\0" in first:
        raise UserError("it is not UTF-8 text; save it as CSV UTF-8")
    raise UserError(f"no header has the columns {', '.join(names)}; it begins with {first[:80]!r}")


def _plain(name: str) -> str:
    return name.strip().casefold()


class _Numbers:
    """A reader of cells, which takes decimal commas where they cannot be anything else."""

    def __init__(self) -> None:
        self._point = self._comma = ""  # The first cell with each, as a message names it.
        self._has_clear_comma = False

    def read(self, cell: str, line: int, column: str, may_be_missing: bool) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-").lower()
        if "," in text and _DECIMAL_COMMA.fullmatch(text):
            self._comma = self._comma or f"line {line} has {cell!r}"
            self._has_clear_comma |= not _THOUSANDS.fullmatch(text)
            text = text.replace(",", ".")
        elif not self._point and "." in text:
            self._point = f"line {line} has {cell!r}"
        try:
            number = math.nan if text in _MISSING else float(text)
        except ValueError:
            number = math.inf
        if math.isinf(number) or (math.isnan(number) and not may_be_missing):
            raise UserError(f"line {line} has {cell!r} as {column}, which is not a plain number")
        return number

    def check(self) -> None:
        if self._comma and (self._point or not self._has_clear_comma):
            raise UserError(
                f"{self._comma}, whose comma may mark decimals or thousands; "
                "save the numbers with decimal points and no other marks"
            )
