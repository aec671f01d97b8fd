"""Each of Calculon's 18 optimisations gains and costs what its table says."""

from operator import attrgetter

import pytest

from tests.support.steps import THIN_NIC, run

BASE = {"stack": {"base": "ideal", "overlap_slowdown": 1.2}, "training__global_batch": 8}
TP, PP, DP = {"parallel__tp": 4}, {"parallel__pp": 4}, {"parallel__dp": 4}
SP = {"training__sequence_parallel": True}
ACROSS_NODES = THIN_NIC | TP | {"system__devices_per_node": 4, "parallel__pp": 2}


def spent(key):
    return lambda result: result.breakdown_s[key]


def held(kind):
    return lambda result: result.memory.by_kind_bytes[kind]


def exposed(result):
    return sum(seconds for key, seconds in result.breakdown_s.items() if "exposed" in key)


def network(result):
    return sum(use.count * use.played_s for use in result.collectives if use.kind != "offload")


def messages(result):
    return sum(use.count for use in result.collectives if use.op == "send_recv")


def nic_bytes(result):
    return sum(use.bytes for use in result.links if use.name == "nic")


def memory_traffic(result):
    return sum(use.count * use.bytes for use in result.kernels)


def slow_traffic(result):
    return sum(use.count * use.bytes for use in result.collectives if use.kind == "offload")


def all_memory(result):
    return sum(stage.ranks * stage.peak_bytes for stage in result.stages)


time, mfu = attrgetter("total_s"), attrgetter("mfu")
memory, slow_memory = attrgetter("memory.peak_bytes"), attrgetter("memory.slow_peak_bytes")
compute = spent("compute")

# The plan, the change, what falls, and what rises.
OPTIMISATIONS = {
    "data parallelism": ({}, DP, [time], [all_memory, network]),
    "dp overlap": (DP, {"training__dp_overlap": True}, [spent("exposed_dp")], [compute]),
    "optimizer sharding": (DP, {"training__zero_stage": 1}, [memory, spent("optimizer")], []),
    "full recomputation": ({}, {"training__recompute": "full"}, [memory], [spent("recompute")]),
    "attention recomputation": (
        {"training__flash_attention": False},
        {"training__recompute": "selective"},
        [memory],
        [spent("recompute")],
    ),
    "fused layers": (
        {"training__fused_layers": False},
        {"training__fused_layers": True},
        [memory_traffic, memory],
        [mfu],
    ),
    "larger microbatches": ({}, {"training__micro_batch": 4}, [], [mfu, memory]),
    "pipeline parallelism": ({}, PP, [memory], [spent("bubble"), network]),
    "1f1b": (PP | {"training__schedule": "gpipe"}, {"training__schedule": "1f1b"}, [memory], []),
    "interleaving": (PP, {"training__virtual_stages": 2}, [spent("bubble")], [memory, messages]),
    "scattered pipeline transfers": (
        ACROSS_NODES | {"system__nic__per_node": 1},
        {"training__pp_scatter_gather": True},
        [network, nic_bytes],
        [],
    ),
    "tensor parallelism": ({}, TP, [compute, memory], [network]),
    "tp as reduce-scatter and all-gather": (
        ACROSS_NODES,
        {"training__tp_scatter_gather": True},
        [network],
        [memory],
    ),
    "sequence parallelism": (TP, SP, [memory, compute], [network]),
    "gathering again in backward": (
        TP | SP | {"training__tp_regather": False},
        {"training__tp_regather": True},
        [memory],
        [network],
    ),
    "tp overlap": (TP | SP, {"training__tp_overlap": True}, [exposed], [compute]),
    **{
        f"{kind} offload": (
            {},
            {"training__offload": [kind]},
            [memory, held(kind)],
            [slow_traffic, slow_memory],
        )
        for kind in ("weights", "activations", "optimizer")
    },
}


@pytest.mark.parametrize("name", OPTIMISATIONS)
def test_an_optimisation_moves_what_it_should(name):
    plan, change, falls, rises = OPTIMISATIONS[name]
    before, after = run(**BASE | plan), run(**BASE | plan | change)
    assert [figure(after) < figure(before) for figure in falls] == [True] * len(falls)
    assert [figure(after) > figure(before) for figure in rises] == [True] * len(rises)


def test_a_slow_memory_fast_enough_hides_offload_and_a_thin_one_sets_the_pace():
    plan = {"training__offload": ["weights", "activations", "optimizer"]}
    fast, thin = (run(**plan, system__slow_memory__bandwidth=rate) for rate in (1e18, 1e9))
    assert fast.total_s == pytest.approx(run().total_s, rel=1e-4)
    fetched = sum(use.count * use.bytes for use in thin.collectives if use.op == "from_host")
    assert thin.total_s > fetched / 1e9


@pytest.mark.parametrize("schedule", ["gpipe", "interleaved", "zb-h1", "zb-v"])
def test_overlapped_pipeline_messages_are_waited_for_less(schedule):
    plan = THIN_NIC | PP | {"training__schedule": schedule, "training__global_batch": 16}
    blocking, overlapped = (run(**plan, training__pp_overlap=on) for on in (False, True))
    assert blocking.traffic["pp"].hidden_s == 0 < overlapped.traffic["pp"].hidden_s
    assert overlapped.total_s < blocking.total_s


def test_dualpipe_hides_the_experts_exchanges_behind_the_paired_pass():
    plan = {"model": {"base": "mixtral-8x7b", "layers": 8}, "parallel": {"pp": 2, "dp": 4, "ep": 4}}
    apart, paired = (run(**plan, training__schedule=name) for name in ("zb-v", "dualpipe-v"))
    assert apart.traffic["ep"].hidden_s == 0 < paired.traffic["ep"].hidden_s
