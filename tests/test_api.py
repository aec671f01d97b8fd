import pickle
import subprocess
import sys

import pytest

import kelisim
from tests.support.commands import command
from tests.support.scenarios import SMALL
from tests.support.steps import LOSSY, ideal


def test_importing_the_command_loads_nothing_heavy():
    code = "import sys, kelisim.cli.main; print({'numpy', 'simpy', 'pydantic'} & set(sys.modules))"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout == "set()\n"


def test_a_results_scenario_runs_again_to_the_same_result():
    plan = {"parallel": {"tp": 2, "pp": 2, "dp": 2}, "training__zero_stage": 2}
    result = kelisim.simulate(ideal(**plan, stack=LOSSY, system__jitter=0.1))
    assert kelisim.simulate(result.scenario).to_dict() == result.to_dict()
    assert kelisim.simulate(result.to_dict()["scenario"]).to_dict() == result.to_dict()
    reseeded = kelisim.load(result.scenario, {"system.seed": 1})
    assert kelisim.simulate(reseeded).total_s != result.total_s


def test_an_estimate_is_the_analytic_part_of_a_run_and_has_no_trace(tmp_path):
    estimate = kelisim.estimate(SMALL)
    assert estimate.total_s == kelisim.simulate(SMALL).analytic.total_s
    with pytest.raises(kelisim.ScenarioError, match="Use simulate"):
        estimate.write_trace(tmp_path / "step.pftrace")


def test_loading_leaves_the_callers_mapping_alone():
    kelisim.load(SMALL, {"training.seq_len": 512, "system.device.peak_flops": 1e15})
    assert (SMALL["training"], SMALL["system"]) == ({"seq_len": 2048}, {"device": "h100-sxm"})


def test_an_error_keeps_its_place_across_processes():
    with pytest.raises(kelisim.ScenarioError) as raised:
        kelisim.load(SMALL, {"parallel.tp": 3})
    assert pickle.loads(pickle.dumps(raised.value)).key == "parallel.tp"


def test_the_examples_never_take_the_place_of_a_folder(tmp_path):
    ran = command("examples", tmp_path)
    assert ran.code == 2 and "exists already" in ran.err and not list(tmp_path.iterdir())
