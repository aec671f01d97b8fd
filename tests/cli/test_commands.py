import json
from pathlib import Path

import pytest

from tests.support.commands import answer, command

SCENARIO = """
model: {base: llama3-8b, layers: 4}
stack: {base: ideal, overlap_slowdown: 1.2}
system: {device: h100-sxm, devices_per_node: 1}
parallel: {tp: 2, pp: 2, dp: 2}
training: {global_batch: 4, zero_stage: 2, dp_overlap: true}
"""
PRINTING = [
    "run run.yaml",
    "estimate run.yaml",
    "gaps run.yaml",
    "reconcile run.yaml --tolerance 1",
    "show run.yaml",
    "show h100-sxm",
    "list",
    "schedule dualpipe-v --pp 2 --microbatches 4",
    "collective all_gather --bytes 1GB --ranks 16",
]


@pytest.fixture(autouse=True)
def beside_a_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    Path("run.yaml").write_text(SCENARIO)


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        (
            "run run.yaml --set training.global_bach=8",
            ["run.yaml", "global_bach", "'global_batch'"],
        ),
        ("run run.yaml --set system.device=h101-sxm", ["run.yaml", "h101-sxm", "'h100-sxm'"]),
        ("gaps run.yaml --set training.global_batch=7", ["training.global_batch: 7", "Use 6 or 8"]),
        ("estimate rum.yaml", ["rum.yaml: no such file", "'run.yaml'"]),
        ("run .", ["cannot be read"]),
        ("run a.**b", ["no such file"]),
        ("run run.yaml --set training.schedule=mine.csv", ["training.schedule", "mine.csv"]),
        ("run run.yaml --detail layer", ["--detail", "Add --trace"]),
        ("run run.yaml --trace t.json --window 3", ["--window", "'3'", "2s:2.5s"]),
        ("run run.yaml --trace t.json --window 3:2", ["--window", "'3:2'", "2s:2.5s"]),
        ("run run.yaml --requests-csv r.csv", ["--requests-csv", "training"]),
        ("reconcile run.yaml --tolerance lots", ["--tolerance", "'lots'"]),
        ("schedule 1f1c --pp 2 --microbatches 2", ["'1f1c'", "'1f1b'"]),
        ("schedule 1f1b --pp 2", ["--microbatches 8"]),
        ("schedule 1f1b --pp 2 --microbatches 2 --weight-grad 1ms", ["--weight-grad"]),
        ("schedule interleaved --pp 4 --microbatches 9", ["--microbatches", "8 or 12"]),
        ("schedule gpipe --pp 4096 --microbatches 4096", ["5,000,000"]),
        ("collective all_reduce --bytes 1GB --ranks 8 --latency 1us", ["Add --bandwidth"]),
        ("collective all_reduce --bytes 1XB --ranks 8", ["--bytes", "'1XB'"]),
        ("show lama3-8b", ["'llama3-8b'"]),
        ("list modles", ["'models'"]),
    ],
)
def test_bad_input_exits_2_with_one_short_line(line, parts):
    ran = command(*line.split(), "--json")
    assert (ran.code, ran.out) == (2, "")
    assert ran.err.count("\n") == 1
    assert len(ran.err) < 200
    assert [part for part in parts if part not in ran.err] == []
    assert [path.name for path in Path().iterdir()] == ["run.yaml"]


@pytest.mark.parametrize("line", PRINTING)
def test_output_is_one_json_value_or_a_tidy_page(line):
    assert answer(*line.split())
    ran = command(*line.split())
    lines = ran.out.splitlines()
    assert ran.code == 0
    assert lines[0]
    assert [each for each in lines if each != each.rstrip() or len(each) > 80 or "…" in each] == []


def test_warnings_go_beside_the_json_and_a_plan_that_does_not_fit_is_still_played():
    ran = command("run", "run.yaml", "--set", "system.device.memory_capacity=1 GiB", "--json")
    result = json.loads(ran.out)
    assert (ran.code, result["memory"]["fits"]) == (0, False)
    assert ran.err == "".join(f"warning: {each}\n" for each in result["warnings"])
    assert result["warnings"][0].startswith("does not fit")


def test_a_result_has_the_fields_that_scripts_are_written_against():
    result = answer("run", "run.yaml")
    assert result["format"] == 1
    assert {"total_s", "overlap", "tokens_per_s", "mfu", "warnings"} <= set(result)
    assert set(result["analytic"]["breakdown_s"]) == set(result["breakdown_s"])
    assert {"name", "count", "time_s", "flops", "bytes", "bound_by"} <= set(result["kernels"][0])
    kinds = {"weights", "gradients", "optimizer", "activations", "kv_cache", "other"}
    assert set(result["memory"]["by_kind_bytes"]) == kinds
    assert result["tokens_per_s"] == pytest.approx(4 * 2048 / result["total_s"])


def test_reconcile_exits_1_just_past_its_tolerance():
    found = answer("reconcile", "run.yaml", "--tolerance", 1)
    difference = abs(found["analytic_s"] / found["timeline_s"] - 1)
    assert command("reconcile", "run.yaml", "--tolerance", difference * 1.01).code == 0
    past = command("reconcile", "run.yaml", "--tolerance", difference * 0.99, "--json")
    assert (past.code, json.loads(past.out)) == (1, found)


@pytest.mark.parametrize("name", ["[bold]:smile:[/x]", "\\ud800"])
def test_any_name_can_be_printed(name):
    ran = command("estimate", "run.yaml", "--set", f'name="{name}"')
    assert ran.out.splitlines()[0] == name.replace("\\ud800", "?")
