"""The scenarios of published runs, unchanged."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.commands import answer
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
MEASURED_S = {"gpt3-175b": 13.75, "megatron-1t": 102.6, "llama2-70b-decode": 4.735}


def path_of(name):
    return SHARED / "scenarios" / f"{name}.yaml"


@pytest.mark.parametrize("name", [*MEASURED_S, "llama3-405b", "llama3-8b-small"])
def test_it_runs_adds_up_and_lands_near_its_measurement(name):
    result = answer("run", path_of(name))
    assert sum(result["breakdown_s"].values()) == pytest.approx(result["total_s"], rel=1e-9)
    assert result["memory"]["fits"]
    if name in MEASURED_S:
        assert result["total_s"] == pytest.approx(MEASURED_S[name], rel=0.15)


def test_two_processes_print_the_same_bytes_and_the_result_runs_again(tmp_path):
    def printed(path, hash_seed):
        arguments = [sys.executable, "-m", "kelisim", "run", path, "--json"]
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(arguments, env=env, capture_output=True, check=True).stdout

    first = printed(path_of("llama3-8b-small"), "1")
    again = tmp_path / "again.json"
    again.write_text(json.dumps(json.loads(first)["scenario"]))
    assert printed(again, "2") == first
