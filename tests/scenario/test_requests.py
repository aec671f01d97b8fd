import gzip
import pickle

import pytest

import kelisim
from kelisim import tables
from kelisim.export.requests_csv import write_requests
from kelisim.scenario.requests_file import read_requests
from tests.support.serving import served

PLAIN = "arrived_at,num_prefill_tokens,num_decode_tokens\n0,4000,7\n1.5,30,8\n62.25,1200,9\n"
AZURE = "TIMESTAMP;ContextTokens;GeneratedTokens\n{};4000;7\n{};30;8\n{};1200;9\n"
MOONCAKE = '{{"timestamp": {}, "input_length": {}, "output_length": {}, "hash_ids": {}}}\n'
CLOCKS = ("13:00:00", "13:00:01.5", "13:01:02.2500000")

SAME = {
    "plain": PLAIN.encode(),
    "bom and crlf": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(PLAIN.encode()),
    "title and blank rows": f"My trace\n\n{PLAIN.upper()},,\n\n".encode(),
    "decimal commas": b"arrival_s;input_len;output_len\n0;4.000;7\n1,5;30;8\n62,25;1.200;9\n",
    "thousands": b'arrival_ms,input_len,output_len\n0,"4,000",7\n1500,30.0,8\n62250,"1,200",9\n',
    "unsorted": b"Timestamp,Request tokens,Response tokens\n67.25,1200,9\n5,4000,7\n6.5,30,8\n",
    "iso": AZURE.format(*(f"2023-11-16 {clock}" for clock in CLOCKS)).encode(),
    "day first": AZURE.format(*(f"02.11.2023 {c.replace('.', ',')}" for c in CLOCKS)).encode(),
    "american": AZURE.format(*(f"11/2/23 1{clock[2:]} PM" for clock in CLOCKS)).encode(),
    "named month": AZURE.format(*(f"16 Nov 2023 {clock} UTC" for clock in CLOCKS)).encode(),
    "zones": AZURE.format(
        "2023-11-16T14:00:00+01:00", "2023-11-16T13:00:01.5Z", "2023-11-16T13:01:02.25Z"
    ).encode(),
    "epoch": AZURE.format(1700000000000, 1700000001500, 1700000062250).encode(),
    "json lines": "".join(
        MOONCAKE.format(*row, []) for row in ((0, 4000, 7), (1500, 30, 8), (62250, 1200, 9))
    ).encode(),
}


@pytest.mark.parametrize("form", SAME)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "trace").write_bytes(SAME[form])
    trace = read_requests(tmp_path / "trace")
    assert trace.arrival_s.tolist() == [0, 1.5, 62.25]
    assert (trace.input_len.tolist(), trace.output_len.tolist()) == ([4000, 30, 1200], [7, 8, 9])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header that names input_len and output_len"),
        ("input_len,output_len\n", "no rows"),
        (PLAIN.replace("30", "many"), "line 3, num_prefill_tokens: 'many' is not a number"),
        (PLAIN.replace("30", ""), "line 3, num_prefill_tokens: '' is not a number"),
        (PLAIN.replace("30", "-30"), "must be from 0 to"),
        (PLAIN.replace("30", "30.5"), "whole number"),
        (PLAIN.replace("1.5", "1,5"), "line 3: has 4 cells"),
        ("time;input_len;output_len\n0;1;1\n1,500;1;1\n", "decimal mark or part its thousands"),
        (AZURE.format(*(f"0{day}/02/2024 10:00" for day in (1, 1, 2))), "day or the month first"),
        (AZURE.format("15:46.7", "15:51.0", "15:51.2"), "is not a date with a time"),
        ('{"input_len": 1, "output_len": 1}\n{"input_len": ', "line 2: not valid JSON"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "trace").write_text(text)
    with pytest.raises(kelisim.ScenarioError, match=message):
        read_requests(tmp_path / "trace")


def test_a_table_past_its_limit_is_refused_before_it_is_parsed(tmp_path):
    (tmp_path / "long").write_text("not even a table\n" * 1000)
    with pytest.raises(kelisim.ScenarioError, match="limit of 10 rows"):
        tables.read_table(tmp_path / "long", {"a": ["a"]}, ["a"], 10)


def test_hash_ids_feed_the_prefix_cache(tmp_path):
    rows = (0, 1100, 2, [0, 1, 2]), (1000, 1100, 2, [0, 1, 3]), (2000, 1100, 2, [0, 4, 5])
    (tmp_path / "t.jsonl").write_text("".join(MOONCAKE.format(*row) for row in rows))
    result = kelisim.simulate(served({"requests": tmp_path / "t.jsonl"}))
    assert result.request_table.ledger.cached_tokens.tolist() == [0, 1024, 512]


def test_a_scenario_carries_its_trace_and_can_speed_it_up(tmp_path):
    (tmp_path / "t.csv").write_text(PLAIN + "70,5,0\n")
    scenario = served({"requests": str(tmp_path / "t.csv"), "speedup": 2})
    assert kelisim.load(scenario.to_dict()) == scenario
    (tmp_path / "t.csv").unlink()
    result = kelisim.simulate(kelisim.load(pickle.loads(pickle.dumps(scenario)), {"name": "again"}))
    assert result.request_table.ledger.arrival_s.tolist() == [0, 0.75, 31.125, 35]
    assert (result.requests.completed, result.requests.rejected) == (3, 1)


def test_the_table_of_requests_plays_again_to_the_same_result(tmp_path):
    first = kelisim.simulate(served({"rate": 500, "count": 30, "output_len": {"min": 1, "max": 9}}))
    write_requests(first, tmp_path / "requests.csv")
    again = kelisim.simulate(served({"requests": tmp_path / "requests.csv"}))
    assert again.request_table.latency_s == pytest.approx(first.request_table.latency_s)
