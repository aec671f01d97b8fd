"""Real tables, saved again as spreadsheets of several countries would, read as they did."""

import csv
import re

import pytest

from kelisim.scenario.requests_file import read_requests
from kelisim.studies.measured.rows import read_measurements
from tests.support.shared import SHARED, needs_shared

FORMS = ("training", "inference", "gemm", "attention", "collectives")
TABLES = [
    *(f"measurements/{form}" for form in FORMS),
    *(
        f"samples/request-traces/{name}"
        for name in ("azure_llm_2023_code", "burstgpt_first3", "vidur_splitwise_conv")
    ),
]
# The delimiter, the decimal mark, the mark between thousands, and the encoding.
STYLES = {
    "german": (";", ",", ".", "cp1252"),
    "french": ("\t", ",", "\N{NO-BREAK SPACE}", "utf-16"),
    "swiss": (";", ".", "'", "utf-16-le"),
    "american": (",", ".", ",", "utf-8-sig"),
}


def restyled(cell, decimal, thousands):
    if number := re.fullmatch(r"(\d+)(\.\d+)?(e-\d+)?", cell):
        whole, fraction, exponent = number.groups("")
        cell = f"{int(whole):,}".replace(",", thousands) + fraction.replace(".", decimal) + exponent
    return cell.upper() if number or cell in ("true", "false") else cell


def saved(path, rows, delimiter, decimal, thousands, encoding):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([["Device", "Été"], [], [*map(str.upper, rows[0]), ""]])
        writer.writerows([*(restyled(c, decimal, thousands) for c in row), ""] for row in rows[1:])
    return path


@needs_shared
@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_the_same_in_every_style(tmp_path, name):
    read = read_requests if "traces" in name else lambda path: read_measurements([path]).rows
    lines = (SHARED / f"{name}.csv").read_text(encoding="utf-8").splitlines()[:120]
    (tmp_path / "clean").write_text("\n".join(lines), encoding="utf-8")
    clean = read(tmp_path / "clean")
    for style, marks in STYLES.items():
        assert read(saved(tmp_path / style, list(csv.reader(lines)), *marks)) == clean, style
