"""What holds for one command or public function holds for all of its kind."""

import inspect
import json
from pathlib import Path

import pytest
import typer

import kelisim
from kelisim.cli.main import app
from tests.support.commands import answer, command

SCENARIO = """
model: {base: gpt2, layers: 2}
system: {device: ours}
training: {global_batch: 1}
"""
CATALOG = "devices: {ours: {base: h100-sxm, power: 500 W}}"
ONLY = {"recompute": "none", "zero_stage": 0, "offload": "none", "overlap": False}
FUNCTIONS = [each for name in kelisim.__all__ if inspect.isfunction(each := getattr(kelisim, name))]


@pytest.fixture(autouse=True)
def beside_a_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.yaml").write_text(SCENARIO)
    Path("ours.yaml").write_text(CATALOG)


def commands(group):
    for each in group.commands.values():
        yield from commands(each) if hasattr(each, "commands") else [each]


def test_every_command_takes_the_flags_of_its_kind():
    for each in commands(typer.main.get_command(app)):
        names = {name for parameter in each.params for name in (parameter.name, *parameter.opts)}
        assert "--catalog" in names or each.name == "examples", each.name
        assert "--set" in names or not names & {"scenario", "plan", "files"}, each.name
        assert "--json" in names or each.name in ("examples", "init", "schema", "web"), each.name


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_catalog_goes_with_overrides_and_every_option_is_named(function):
    parameters = inspect.signature(function).parameters
    assert ("overrides" in parameters) == ("catalog" in parameters)
    options = (each for each in parameters.values() if each.default is not each.empty)
    by_position = {each.name for each in options if each.kind is not each.KEYWORD_ONLY}
    assert by_position <= {"overrides", "scenario"}


def test_a_study_takes_a_catalog_and_gives_what_its_command_prints():
    limits = [f"--only={key}={value}" for key, value in ONLY.items()]
    flags = ["job.yaml", "--catalog=ours.yaml", "--jobs=1"]
    found = kelisim.search("job.yaml", catalog="ours.yaml", only=ONLY, jobs=1)
    assert found.to_dict() == answer("search", *flags, *limits)
    swept = kelisim.sweep("job.yaml", {"name": ["a"]}, catalog="ours.yaml", jobs=1)
    assert swept.to_dict() == answer("sweep", *flags, "--vary=name=a")


@pytest.mark.parametrize("line", ["search", "design budget"])
def test_a_saved_plan_never_replaces_a_catalogue_file(line):
    ran = command(*line.split(), "job.yaml", "--catalog=ours.yaml", "--save=ours.yaml")
    assert (ran.code, "also reads" in ran.err, Path("ours.yaml").read_text()) == (2, True, CATALOG)


@pytest.mark.parametrize("line", ["search --top=0", "sweep --vary=name=a --jobs=0"])
def test_an_override_can_replace_a_missing_file_and_a_bad_option_is_named(line):
    Path("job.yaml").write_text("model: gone/config.json\nsystem: {device: h100-sxm}\ntraining: {}")
    ran = command(*line.split(), "job.yaml", "--set=model=gpt2")
    assert ran.err == f"{line.split()[-1].removesuffix('=0')}: 0 must be at least 1.\n"


@pytest.mark.parametrize("line", ["search", "sweep --vary=name=a", "design budget"])
def test_a_misplaced_key_is_not_taken_for_the_option_of_its_name(line):
    ran = command(*line.split(), "job.yaml", "--set=devices=2")
    assert ran.err.startswith("job.yaml: devices: this key belongs under `system`")


def test_what_a_trace_leaves_out_is_among_the_warnings_of_the_json():
    Path("plan.yaml").write_text(
        "format: 1\nsystem: {device: ours, devices: 1}\nduration: 30 days\nseeds: 1\n"
        "failures: {mtbf: 60 s, hardware_share: 0, detection: 1 s, restart: 1 s}\n"
        "workloads: [{name: a, scenario: job.yaml}]"
    )
    for line in (
        "run job.yaml --set=parallel.dp=2 --set=training.global_batch=2 --trace-format=pytorch",
        "lifetime plan.yaml",
    ):
        asked = [*line.split(), "--catalog=ours.yaml", f"--trace={line[0]}.json", "--json"]
        warnings = json.loads(command(*asked).out)["warnings"]
        assert "trace" in warnings[-1]


def test_a_tolerance_may_be_a_percentage():
    ran = command("reconcile", "job.yaml", "--catalog=ours.yaml", "--tolerance=50%")
    assert ran.code == 0


@pytest.mark.parametrize("seeds", [1.5, True, "many"])
def test_a_count_that_is_no_whole_number_is_refused(seeds):
    served = {"model": "gpt2", "system": {"device": "h100-sxm"}, "inference": {"slo": {"ttft": 1}}}
    with pytest.raises(kelisim.ScenarioError, match=r"^seeds: "):
        kelisim.capacity(served, seeds=seeds)
