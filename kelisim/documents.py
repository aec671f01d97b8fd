"""Reading the text files that users write: YAML, JSON, TOML and tables."""

import codecs
import csv
import io
import json
import re
import tomllib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from kelisim.errors import ScenarioError, echo, unknown
from kelisim.units import format_bytes

MOST_DOCUMENT_BYTES = 1_000_000
MOST_LEVELS = 32
_MOST_VALUES = 200_000
_MOST_FILES_COMPARED = 1000
_DELIMITERS = ",;\t"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, most_bytes: int) -> str:
    """A file's text, in whichever encoding an editor or a spreadsheet saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except FileNotFoundError:
        raise ScenarioError(_not_found(path), file=str(path)) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ScenarioError(f"cannot be read ({reason}). Check the path.", file=str(path)) from None
    if len(data) > most_bytes:
        raise ScenarioError(f"is past the limit of {format_bytes(most_bytes)}.", file=str(path))
    return decode(data, str(path))


def decode(data: bytes, file: str) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    for candidate in [encoding] if encoding else ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(candidate)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise ScenarioError("is not a text file. Save it as UTF-8 text.", file=file)


def _not_found(path: Path) -> str:
    beside = [each.name for each in islice(path.parent.glob("*"), _MOST_FILES_COMPARED)]
    beside = [name for name in beside if name.endswith(path.suffix)]
    _, offer, nearest = unknown("file", path.name, beside).partition("Did you mean")
    return f"no such file. {offer + nearest if offer else 'Check the path.'}"


def read_document(path: Path) -> Any:
    """The values in a YAML, JSON or TOML file, which its ending tells apart."""
    text = read_text(path, MOST_DOCUMENT_BYTES)
    parse = {".json": _parse_json, ".toml": _parse_toml}.get(path.suffix.lower(), parse_yaml)
    try:
        document = parse(text)
        check_size(document)
    except RecursionError:
        raise _too_deep().in_file(str(path)) from None
    except ScenarioError as error:
        raise error.in_file(str(path)) from None
    return document


def check_size(document: Any) -> None:
    """Refuse what is nested too deep, or has swollen through aliases."""
    level, values = [document], 0
    for _ in range(MOST_LEVELS + 1):
        nested = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        ]
        values += sum(map(len, nested))
        if values > _MOST_VALUES:
            raise ScenarioError(f"holds more than {_MOST_VALUES:,} values. Remove some aliases.")
        level = [value for group in nested for value in group]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> ScenarioError:
    return ScenarioError(f"is nested more than {MOST_LEVELS} levels deep.")


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, and leaves as text what YAML 1.1 would misread: `010`, `1:30`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise _given_twice(key.value, f"line {key.start_mark.line + 1}")
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > _MOST_VALUES:
            raise ScenarioError(f"holds more than {_MOST_VALUES:,} values. Remove some aliases.")

    def plain_number(self, node: Any) -> Any:
        if re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})", node.value):
            return int(node.value)
        return float(node.value) if re.fullmatch(r"[-+]?\d+\.\d+", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.plain_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.plain_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _given_twice(key: object, where: str = "") -> ScenarioError:
    return ScenarioError(f"the key {echo(key)} is given twice. Remove one.", where)


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        advice = _advice(text.split("\n")[max(0, line - 2) : line])
        where = f"line {line}" if line else ""
        raise ScenarioError(f"not valid YAML: {error.problem}. {advice}", where) from None
    except RecursionError:
        raise _too_deep() from None
    except ScenarioError:
        raise
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise ScenarioError(f"not valid YAML: {str(error).splitlines()[0]}.") from None


def _advice(lines: list[str]) -> str:
    """What copying and pasting leaves behind is hard to see, so it is named."""
    for mark, advice in (
        ("\t", "Use spaces in place of tabs."),
        ("\N{NO-BREAK SPACE}", "Retype the no-break spaces here or on the line above."),
        ("```", "Remove the lines of backticks."),
    ):
        if any(mark in line for line in lines):
            return advice
    return "Check the line."


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise _given_twice(key)
        mapping[key] = value
    return mapping


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except ScenarioError:
        raise
    except ValueError as error:
        raise ScenarioError(f"not valid JSON: {error}.") from None


def _parse_toml(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise ScenarioError(f"not valid TOML: {error}.") from None


def split_cells(text: str, delimiter: str | None = None) -> Iterable[list[str]]:
    """The rows of a table whose cells are parted by commas, semicolons or tabs."""
    if declared := re.match(r"\"?sep=(.)\"?\n", text):  # Excel's own first line
        text, delimiter = "\n" + text[declared.end() :], declared[1]
    delimiter = delimiter or max(_DELIMITERS, key=text[:100_000].count)
    try:
        yield from csv.reader(io.StringIO(text), delimiter=delimiter)
    except csv.Error as error:
        raise ScenarioError(f"not a valid table: {error}.") from None
