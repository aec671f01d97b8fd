"""Reading request traces: Azure's, Mooncake's, BurstGPT's, Vidur's, and the table that we write."""

import re
from array import array
from pathlib import Path

import numpy as np

from kelisim.scenario.requests import MOST_REQUESTS, MOST_TOKENS, Floats, Ints, RequestTrace
from kelisim.tables import Table, plain_name, read_table

_SPELLINGS = {
    "input": (
        *("input_len", "ContextTokens", "input_length", "Request tokens", "num_prefill_tokens"),
        *("input_tokens", "prompt_tokens", "prompt_len"),
    ),
    "output": (
        *("output_len", "GeneratedTokens", "output_length", "Response tokens", "num_decode_tokens"),
        *("output_tokens", "completion_tokens"),
    ),
    "time": (
        *("arrival_s", "timestamp", "arrived_at", "arrival", "arrival_time", "time", "datetime"),
        *("timestamp_s", "time_s", "arrival_ms", "timestamp_ms", "time_ms"),
    ),
    "hashes": ("hash_ids",),
}
# Times since 1970 are told apart by their size: nanoseconds, microseconds, milliseconds, seconds.
_EPOCH_UNITS = ((1e18, 1e9), (1e15, 1e6), (1e12, 1e3), (1e9, 1.0))
_SPREADSHEET_DAYS = (36_526, 73_051)  # the years 2000 to 2099
_DAY_S = 86_400


def read_requests(path: Path) -> RequestTrace:
    table = read_table(path, _SPELLINGS, ("input", "output"), MOST_REQUESTS)
    notes: list[str] = []
    input_len, output_len = _lengths(table, "input"), _lengths(table, "output")
    hashes, ranges = _hashes(table) if "hashes" in table.columns else (None, None)
    arrival_s = _arrivals_s(table, notes) if "time" in table.columns else None
    if arrival_s is not None and (np.diff(arrival_s) < 0).any():
        order = arrival_s.argsort(kind="stable")
        input_len, output_len, arrival_s = input_len[order], output_len[order], arrival_s[order]
        ranges = None if ranges is None else ranges[order]
    name = str(path.resolve())
    return RequestTrace(name, input_len, output_len, arrival_s, hashes, ranges, tuple(notes))


def _lengths(table: Table, key: str) -> Ints:
    tokens = table.numbers(key, whole=True)
    table.refuse(key, (tokens < 0) | (tokens > MOST_TOKENS), f"must be from 0 to {MOST_TOKENS:,}.")
    return tokens.astype(np.int64)


def _arrivals_s(table: Table, notes: list[str]) -> Floats:
    if re.search(r":|\d[-/]\d", table.columns["time"][0]):
        return table.seconds_since_earliest("time")
    times = table.numbers("time")
    table.refuse("time", abs(times) > 1e20, "is too large for a time.")
    first = times.min()
    name, lengths = plain_name(table.names["time"]), plain_name(table.names["input"])
    epoch_unit = next((per_s for least, per_s in _EPOCH_UNITS if first >= least), None)
    if name.endswith("ms") or ((name, lengths) == ("timestamp", "inputlength") and not epoch_unit):
        per_s = 1e3  # Mooncake's
    elif epoch_unit:
        per_s = epoch_unit
    elif lengths == "contexttokens" and _SPREADSHEET_DAYS[0] <= first < _SPREADSHEET_DAYS[1]:
        per_s = 1 / _DAY_S
        notes.append(f"The trace's {table.names['time']} is taken to be in a spreadsheet's days.")
    else:
        per_s = 1.0
        if not name.endswith(("s", "arrivedat")) and lengths != "requesttokens":
            notes.append(
                f"The trace's {table.names['time']} is taken to be in seconds. Name the column "
                "arrival_s or arrival_ms to say which."
            )
    arrival_s: Floats = (times - first) / per_s
    return arrival_s


def _hashes(table: Table) -> tuple[Ints, Ints]:
    numbers: dict[str, int] = {}
    hashes, ends = array("q"), [0]
    for cell in table.columns["hashes"]:
        hashes.extend(
            numbers.setdefault(name, len(numbers)) for name in re.findall(r"[-\w]+", cell)
        )
        ends.append(len(hashes))
    return np.array(hashes, np.int64), np.stack([ends[:-1], ends[1:]], axis=1)
