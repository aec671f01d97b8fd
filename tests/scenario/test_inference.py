import numpy as np
import pytest

import kelisim
from kelisim.devices.stack import Stack
from kelisim.scenario.inference_load import draw_load
from tests.support.serving import served

A100 = {"device": "a100-80gb"}


@pytest.mark.parametrize(
    ("job", "changes", "message"),
    [
        ({"batch": 2, "rate": 1}, {}, "inference.rate: cannot go with batch"),
        ({"count": 5}, {}, "inference.count: needs rate"),
        ({"speedup": 2}, {}, "inference.speedup: needs a trace"),
        ({"input_len": {"mean": 100}}, {}, "input_len: give a number"),
        ({"input_len": {"mean": 100, "sigma": 30}}, {}, "input_len.sigma: .*not in tokens"),
        ({"slo": {"attainment": 0.9}}, {}, "slo: has no limit"),
        ({"warmup": 1}, {}, "leaves none"),
        ({"kv_cache": False, "prefix_cache": True}, {}, "needs the KV cache"),
        ({"precision": "fp8", "activation_precision": "fp8"}, {}, "no fp8 arithmetic"),
        ({"disaggregated": True}, {}, "no replica to decode"),
        ({"max_batchs": 1}, {}, "Did you mean 'max_batch'"),
        ({}, {"parallel": {"cp": 2}}, "parallel.cp: is for training"),
        ({}, {"system": A100 | {"jitter": 0.1}}, "system.jitter: is for training"),
        ({}, {"model": "mixtral-8x7b", "parallel": {"tp": 2, "ep": 4}}, "parallel.ep"),
        ({}, {"stack": "megatron-core"}, "is for training"),
        ({}, {"training": {}}, "two jobs"),
    ],
)
def test_what_cannot_be_served_is_refused(job, changes, message):
    with pytest.raises(kelisim.ScenarioError, match=message):
        served(job, **changes)


def test_training_refuses_a_constant_that_only_inference_uses():
    with pytest.raises(kelisim.ScenarioError, match="sequence_overhead"):
        kelisim.load(
            {"model": "gpt2", "system": A100, "training": {}}, ["stack.sequence_overhead=1"]
        )


@pytest.mark.parametrize(
    ("device", "limits"),
    [("a100-80gb", (2048, 256)), ("h100-sxm", (8192, 1024)), ("b200", (16384, 1024))],
)
def test_the_default_limits_are_those_of_vllms_server(device, limits):
    job = served({}, stack="vllm-2025", system={"device": device}).inference
    assert (job.max_batched_tokens, job.max_batch) == limits


@pytest.mark.parametrize(
    ("stack", "weights", "arithmetic"),
    [("vllm-2025", "int8", "int8"), ("vllm-2025", "fp8", "bf16"), ("gpt-fast", "int8", "bf16")],
)
def test_activations_are_quantised_where_stack_and_device_can(stack, weights, arithmetic):
    assert served({"precision": weights}, stack=stack).inference.activation_precision == arithmetic


@pytest.mark.parametrize(
    "stack", [n for n in Stack.names() if Stack.named(n).workload != "training"]
)
def test_every_stack_loads_again_as_itself(stack):
    scenario = served({"rate": 2, "warmup": "1.5 s"}, stack=stack, parallel={"pp": 2})
    assert kelisim.load(scenario.to_dict()).to_dict() == scenario.to_dict()


def test_draws_have_the_moments_that_were_asked_for():
    lengths = {"input_len": {"mean": 500, "sigma": 0.8}, "output_len": {"min": 10, "max": 30}}
    load = draw_load(served(lengths | {"rate": 4, "burstiness": 0.25, "count": 100_000}).inference)
    gaps_s = np.diff(load.arrival_s)
    assert (gaps_s.mean(), gaps_s.std() / gaps_s.mean()) == pytest.approx((0.25, 2), rel=0.03)
    assert (load.input_len.mean(), np.log(load.input_len).std()) == pytest.approx(
        (500, 0.8), rel=0.01
    )
    assert (load.output_len.min(), load.output_len.max()) == (10, 30)
