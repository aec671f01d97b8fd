import json

import pytest
import yaml

from tests.support.commands import answer, command

JOB = {
    "name": "<b>two</b>",
    "model": {"layers": 2, "hidden": 2048, "heads": 16, "vocab": 8192},
    "system": {"device": "h100-sxm", "devices_per_node": 1},
    "parallel": {"dp": 2},
    "training": {"global_batch": 8, "micro_batch": 4, "dp_overlap": True},
}
FEW_PLANS = ["tp=1", "cp=1", "pp=1", "micro_batch=4", "zero_stage=0", "recompute=none"]
BUDGET = ["budget", "--device", "a100-80gb", *(f"--only={each}" for each in FEW_PLANS)]


@pytest.fixture
def job(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(yaml.safe_dump(JOB))
    return path


@pytest.mark.parametrize(
    ("asked", "field"),
    [
        (["bandwidth"], "links"),
        (["feasible"], "edge"),
        (["sensitivity"], "figures"),
    ],
    ids=lambda each: each if isinstance(each, str) else None,
)
def test_each_question_gives_json_and_a_report(job, asked, field):
    page = job.with_name("answer.html")
    assert answer("design", *asked, job, "--jobs", 1, "--report", page)[field]
    assert json.dumps("<b>two</b>").replace("<", "\\u003c")[1:-1] in page.read_text()


def test_the_winner_is_saved_as_a_scenario_that_runs_to_the_same_time(job):
    saved = job.with_name("winner.yaml")
    page = job.with_name("answer.html")
    options = ["--jobs", 1, "--money", "$60k", "--save", saved, "--report", page]
    found = answer("design", *BUDGET, job, *options)
    assert found["systems"][0]["name"] in page.read_text()
    assert answer("run", saved)["total_s"] == found["systems"][0]["time_s"]


@pytest.mark.parametrize(
    ("asked", "code", "said"),
    [
        (["feasible", "--target", "1us"], 1, "no nic meets 1 us"),
        ([*BUDGET, "--money", "5"], 1, "no system within the budget"),
        (["feasible", "--target", "soon"], 2, "--target: 'soon' is not a time"),
        (["feasible", "--link", "offload"], 2, "--link: unknown link 'offload'"),
        (["sensitivity", "--step", "5"], 2, "--step: '5' must be a share"),
        (["budget", "--power", "5 MWh"], 2, "--power: '5 MWh' is not a power"),
        (["budget", "--device", "h10"], 2, "--device: unknown device 'h10'"),
        (["budget", "--set", "system.devices=2"], 2, "the budget decides this"),
    ],
)
def test_no_answer_exits_1_and_bad_input_2(job, asked, code, said):
    ran = command("design", *asked, job, "--jobs", 1)
    assert ran.code == code and said in ran.err
