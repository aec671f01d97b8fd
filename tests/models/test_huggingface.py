"""The totals are those of each model built without weights in Hugging Face's transformers."""

import csv

import pytest

import kelisim
from tests.support.commands import answer
from tests.support.shared import SHARED, needs_shared

SAMPLES = SHARED / "samples" / "hf-configs"


def totals():
    if not SAMPLES.is_dir():
        return {"absent": 0}
    with (SAMPLES / "expected.csv").open() as file:
        return {row["file"]: int(row["total_parameters"]) for row in csv.DictReader(file)}


@needs_shared
@pytest.mark.parametrize(("file", "total"), totals().items())
def test_each_real_config_has_its_exact_count_and_plays(file, total):
    assert answer("show", SAMPLES / file)["parameters"] == total
    large = {"base": "h100-sxm", "memory_capacity": "2 TB"}
    for job in (
        {"training": {"seq_len": 512, "global_batch": 1}},
        {"inference": {"input_len": 16, "output_len": 4, "batch": 1}},
    ):
        scenario = kelisim.load({"model": SAMPLES / file, "system": {"device": large}, **job})
        result = kelisim.simulate(scenario)
        assert result.memory.by_kind_bytes["weights"] == pytest.approx(2 * total, rel=0.002)
        assert result.total_s > 2 * total / 100 / 3.35e12
        assert kelisim.load(scenario.to_dict()).model == scenario.model
