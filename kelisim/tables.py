"""Tables as people save them: the header is looked for, and columns are known by many names.

A table is CSV with any of the usual delimiters, JSON lines or a JSON list, in any encoding, and
perhaps gzipped.
"""

import csv
import gzip
import io
import json
import re
import zlib
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kelisim import cells
from kelisim.documents import decode, read_text
from kelisim.errors import ScenarioError, echo
from kelisim.units import format_bytes

Spellings = Mapping[str, Sequence[str]]
"""For each column's key, the names that it may have; letter case and punctuation do not count."""

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 100
_MOST_BYTES = 2_000_000_000
_CHUNK_BYTES = 1 << 24


@dataclass(frozen=True)
class Table:
    file: str
    names: dict[str, str]
    """Of the columns that were found, as the file spells them."""
    columns: dict[str, list[str]]
    lines: Sequence[int]
    delimiter: str = ","
    unread: Sequence[str] = ()
    """The names in a CSV header that stand for no column that was asked for."""

    def __len__(self) -> int:
        return len(self.lines)

    def numbers(self, key: str, *, whole: bool = False) -> NDArray[np.float64]:
        """An empty cell is an error; `optional_numbers` gives NaN for it."""
        values = self.optional_numbers(key, whole=whole)
        self.refuse(key, np.isnan(values), "is not a number. Fill it in, or remove the row.")
        return values

    def optional_numbers(self, key: str, *, whole: bool = False) -> NDArray[np.float64]:
        try:
            return cells.numbers(self.columns[key], whole=whole, european=self.delimiter == ";")
        except cells.CellError as error:
            raise self.fault(key, *error.args) from None

    def seconds_since_earliest(self, key: str) -> NDArray[np.float64]:
        """Of a column of dates with times."""
        try:
            return cells.seconds_since_earliest(self.columns[key])
        except cells.CellError as error:
            raise self.fault(key, *error.args) from None

    def refuse(self, key: str, faulty: NDArray[np.bool_], problem: str) -> None:
        if faulty.any():
            raise self.fault(key, int(faulty.argmax()), problem)

    def fault(self, key: str, row: int, problem: str) -> ScenarioError:
        where = f"line {self.lines[row]}, {self.names[key]}"
        return ScenarioError(f"{echo(self.columns[key][row])} {problem}", where, self.file)


def read_table(
    path: Path, spellings: Spellings, required: Collection[str], most_rows: int
) -> Table:
    """Columns that `spellings` does not name are left out."""
    try:
        text = decode(_read_bytes(path, most_rows), str(path)).rstrip("\x1a")
        keys = {plain_name(name): key for key, names in spellings.items() for name in names}
        read = _read_json if re.match(r"\s*(\[\s*)?\{", text) else _read_csv
        table = read(str(path), text, keys, required)
        if table is None:
            wanted = " and ".join(f"{spellings[key][0]}" for key in required)
            others = ", ".join(name for key in required for name in spellings[key][1:4])
            advice = f"Other names will do: {others}." if others else "Add one."
            raise ScenarioError(f"has no header that names {wanted}. {advice}")
        if len(table) > most_rows:
            raise _too_many(most_rows)
        if not len(table):
            raise ScenarioError("has a header but no rows. Add some.")
    except ScenarioError as error:
        raise error.in_file(str(path)) from None
    return table


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _too_many(most_rows: int) -> ScenarioError:
    return ScenarioError(f"is past the limit of {most_rows:,} rows. Keep a part of it.")


def _read_bytes(path: Path, most_rows: int) -> bytes:
    """Lines are counted as they come, so that a file past the limit is not read to its end."""
    chunks, lines = [], 0
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while chunk := stream.read(_CHUNK_BYTES):
                chunks.append(chunk)
                lines += chunk.count(b"\n")
                if lines > most_rows + _LINES_SEARCHED:
                    raise _too_many(most_rows)
                if len(chunks) * _CHUNK_BYTES > _MOST_BYTES:
                    raise ScenarioError(f"is past the limit of {format_bytes(_MOST_BYTES)}.")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ScenarioError(f"is a damaged gzip file ({error}). Copy it again.") from None
    except ScenarioError:
        raise
    except (OSError, ValueError) as error:
        read_text(path, 0)  # says what is wrong with the path
        raise ScenarioError(f"cannot be read ({error}).") from None
    return b"".join(chunks)


def _places(header: Iterable[str], keys: Mapping[str, str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        if key := keys.get(plain_name(name)):
            places.setdefault(key, []).append(place)
    return places


def _one_each(places: Mapping[str, list[int]], header: Sequence[str], line: int) -> dict[str, int]:
    for found in places.values():
        if len(found) > 1:
            names = " and ".join(echo(header[place]) for place in found[:2])
            raise ScenarioError(f"{names} name the same column. Remove one.", f"line {line}")
    return {key: found[0] for key, found in places.items()}


def _read_csv(
    file: str, text: str, keys: Mapping[str, str], required: Collection[str]
) -> Table | None:
    lines = io.StringIO(text)
    for number, line in enumerate(islice(lines, _LINES_SEARCHED), 1):
        for delimiter in _DELIMITERS:
            header = next(
                csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            places = _places(header, keys)
            if all(key in places for key in required):
                place_of = _one_each(places, header, number)
                names = {key: header[place].strip() for key, place in place_of.items()}
                columns: dict[str, list[str]] = {key: [] for key in place_of}
                numbers = array("q")
                for at, row in _rows(lines, delimiter, header, number):
                    numbers.append(at)
                    for key, place in place_of.items():
                        columns[key].append(row[place])
                unread = [name for name in header if name.strip() and plain_name(name) not in keys]
                return Table(file, names, columns, numbers, delimiter, unread)
    return None


def _rows(
    lines: Iterable[str], delimiter: str, header: list[str], header_line: int
) -> Iterator[tuple[int, list[str]]]:
    """Without empty rows, comments, and the header again where two files were joined."""
    reader, width = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), len(header)
    try:
        for row in reader:
            line = header_line + reader.line_num
            if not "".join(row).strip() or row[0].startswith("#") or row == header:
                continue
            if len(row) > width and "".join(row[width:]).strip():
                raise ScenarioError(
                    f"has {len(row)} cells, and the header {width}. Put in quotes any cell that "
                    f"holds {echo(delimiter)}.",
                    f"line {line}",
                )
            yield line, row if len(row) >= width else row + [""] * (width - len(row))
    except csv.Error as error:
        raise ScenarioError(
            f"not a valid table: {error}.", f"line {header_line + reader.line_num}"
        ) from None


def _read_json(
    file: str, text: str, keys: Mapping[str, str], required: Collection[str]
) -> Table | None:
    names: dict[str, str] = {}
    columns: dict[str, list[str]] = {}
    numbers = array("q")
    layouts: dict[tuple[str, ...], dict[str, int]] = {}
    for line, record in _records(text):
        header, values = tuple(record), list(record.values())
        if header not in layouts:
            layouts[header] = _one_each(_places(header, keys), header, line)
            for key, place in layouts[header].items():
                names.setdefault(key, header[place])
                columns.setdefault(key, [""] * len(numbers))
        for key, column in columns.items():
            value = values[layouts[header][key]] if key in layouts[header] else None
            column.append("" if value is None else str(value))
        numbers.append(line)
    return Table(file, names, columns, numbers) if all(key in names for key in required) else None


def _records(text: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Objects one after another, on a line each or not, in a list or not."""
    decoder, between = json.JSONDecoder(), re.compile(r"[\s,\[\]]*")
    at, counted, line = 0, 0, 1
    while (gap := between.match(text, at)) and (at := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too large")
            raise ScenarioError(
                f"not valid JSON: {reason}. Mend the line.", f"line {line}"
            ) from None
        if not isinstance(record, dict):
            raise ScenarioError(f"{echo(record)} must be a JSON object.", f"line {line}")
        yield line, record
