"""The command line under bad numbers, a full disk, Ctrl-C and closed pipes."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import typer

from kelisim.cli.main import app
from tests.support.commands import command

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
JOB = "model: {base: gpt2, layers: 2}\nsystem: {device: h200, devices: 2}\n"
FILES = {
    "t.yaml": JOB + "training: {global_batch: 2}",
    "i.yaml": JOB + "inference: {rate: 9, count: 4, output_len: 2, slo: {ttft: 1 s}}",
    "plan.yaml": "format: 1\nsystem: {device: h200, devices: 2}\n"
    "workloads: [{name: a, scenario: t.yaml, tokens: 1e9}]",
    "gemm.csv": "device,dtype,m,n,k,time_s\n"
    + "".join(f"h200,bf16,{2**i},4096,4096,{1e-5 * i}\n" for i in range(1, 13)),
    "rank.json": '{"traceEvents": [{"ph": "X", "cat": "kernel", "name": "gemm", "ts": 1, "dur": 9,'
    ' "pid": 0, "tid": 7, "args": {"stream": 7}}]}',
    "serve.sh": "vllm serve meta-llama/Llama-2-7b-hf",
}
LINES = (
    "run t.yaml --trace t.json",
    "reconcile t.yaml",
    "sweep t.yaml --vary parallel.tp=1 --jobs 1",
    "search t.yaml --only tp=1 --jobs 1",
    "search i.yaml --only tp=1 --jobs 1",
    "capacity i.yaml",
    "design bandwidth t.yaml --jobs 1",
    "design feasible t.yaml --jobs 1",
    "design sensitivity t.yaml --jobs 1",
    "design budget t.yaml --device h200 --only tp=1 --jobs 1",
    "inspect rank.json --scenario t.yaml",
    "validate gemm.csv",
    "schedule zb-h1 --pp 2 --microbatches 2",
    "collective all_reduce --bytes 1 --ranks 4",
    "collective all_reduce --bytes 1 --ranks 4 --bandwidth 1",
)
NUMERIC = ("N", "TIME", "SIZE", "RATE", "SHARE", "USD", "WATTS", "START:END", "[DEVICE=]USD")
NO_NUMBERS = ("nan", "inf", "-inf", "-1", "1e999", "x", "", "true")
EXTREMES = ("0", "5e-324", "1e-15", "0.999999", "1", "1e30", "1e308", "9" * 400)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def numeric_options():
    for line in LINES:
        found = typer.main.get_command(app)
        for word in line.split():
            found = getattr(found, "commands", {}).get(word, found)
        for option in found.params:
            if option.metavar in NUMERIC or option.type_descriptor.annotation is int:
                yield line, option.opts[0]


def with_option(line, option, value):
    value = f"0:{value}" if option == "--window" else value
    return command(*line.split(), f"{option}={value}", "--json")


def test_no_numeric_option_takes_what_is_no_number():
    for line, option in numeric_options():
        for value in random.Random(line + option).sample(NO_NUMBERS, min(8, ROUNDS // 60)):
            ran = with_option(line, option, value)
            assert (ran.code, option[2:] in ran.err) == (2, True), (line, option, value, ran.err)


def test_an_extreme_option_gives_a_finite_answer_or_is_refused():
    cases = [(*each, value) for each in numeric_options() for value in EXTREMES]
    for case in random.Random(0).sample(cases, min(len(cases), ROUNDS // 6)):
        ran = with_option(*case)
        assert ran.code == 2 or json.loads(ran.out, parse_constant=pytest.fail), case


def test_a_comma_between_thousands_is_not_taken_for_two_values():
    ran = command("sweep", "t.yaml", "--vary", "training.seq_len=1,024")
    assert (ran.code, "starts another value" in ran.err) == (2, True)


def test_the_table_of_requests_does_not_replace_the_trace_that_it_came_from():
    Path("in.csv").write_text("input_len,output_len\n" + "8,2\n" * 4)
    before = everything()
    ran = command("run", "i.yaml", "--set=inference={requests: in.csv}", "--requests-csv=in.csv")
    assert (ran.code, "also reads" in ran.err, everything()) == (2, True, before)


@pytest.mark.parametrize("scenario", ["t.yaml", "i.yaml"])
def test_a_run_too_long_for_a_trace_is_refused(scenario):
    ran = command("run", scenario, "--set=stack.step_overhead=1e30", "--trace=out.pftrace")
    assert (ran.code, "292 years" in ran.err) == (2, True)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def disk_with_room_for(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "line",
    [
        "run t.yaml --trace out.pftrace",
        "run t.yaml --trace out.json.gz",
        "run t.yaml --trace out --trace-format pytorch",
        "run i.yaml --requests-csv out.csv",
        "estimate t.yaml --report out.html",
        "sweep t.yaml --vary parallel.tp=1 --jobs 1 --output out.csv",
        "search t.yaml --devices 1 --only recompute=none --top 1 --jobs 1 --save out.yaml",
    ],
)
def test_a_full_disk_leaves_the_earlier_output_and_nothing_else(line):
    assert command(*line.split()).code == 0
    before = everything()
    with disk_with_room_for(10):
        ran = command(*line.split())
    assert (ran.code, "cannot be written" in ran.err) == (2, True)
    assert everything() == before


def test_ctrl_c_in_the_middle_of_a_file_leaves_the_earlier_one(monkeypatch):
    line = ("run", "i.yaml", "--requests-csv", "out.csv")
    assert command(*line).code == 0
    before = everything()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr("csv.writer", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    ran = command(*line)
    signal.signal(signal.SIGINT, handler)
    assert (ran.code, everything()) == (130, before)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_ctrl_c_while_workers_start_is_not_lost():
    program = (
        "import os, signal; from kelisim.studies.executors import open_executor\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "os.register_at_fork(before=lambda: signal.raise_signal(signal.SIGINT))\n"
        "try:\n  with open_executor(2) as pool: pool.submit(abs, 1).result()\n"
        "except KeyboardInterrupt: print('heard')"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert (ran.stdout, ran.stderr) == (b"heard\n", b"")


def started(**streams):
    line = [sys.executable, "-m", "kelisim", "--help"]
    return subprocess.run(line, stderr=subprocess.PIPE, text=True, check=False, **streams)


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    ran = started(stdout=writer)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (141, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_standard_output_on_a_full_disk_is_explained():
    with Path("/dev/full").open("w") as full:
        ran = started(stdout=full)
    assert (ran.returncode, ran.stderr.count("\n"), "no space left" in ran.stderr) == (2, 1, True)


@pytest.mark.parametrize(
    "arguments",
    [("run", "--trace"), ("sweep", "--vary", "parallel.tp=1,2", "--output")],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.parametrize("named", ["ours", "ours/config.json"])
def test_a_file_that_the_scenario_names_is_never_written_over(tmp_path, arguments, named):
    config = tmp_path / "ours" / "config.json"
    config.parent.mkdir()
    config.write_text(text := '{"model_type": "gpt2", "n_layer": 2, "n_embd": 256, "n_head": 4}')
    scenario = tmp_path / "own.yaml"
    scenario.write_text(f"model: {named}\nsystem: {{device: h100-sxm}}\ntraining: {{}}")
    ran = command(arguments[0], scenario, *arguments[1:], config)
    assert (ran.code, "also reads" in ran.err, config.read_text()) == (2, True, text)
