import csv
import runpy

import numpy as np
import pytest

import kelisim
from kelisim.models.shape import Model
from tests.support.serving import TINY_KV_BYTES, served
from tests.support.shared import ROOT, SHARED, needs_shared

EFFECTS = runpy.run_path(str(ROOT / "examples/serving/effects.py"))["EFFECTS"]
# Every step takes 10 ms, and holds one request.
ONE_AT_A_TIME = {"stack": {"base": "ideal", "step_overhead": "10 ms"}}
SHORT = {"input_len": 1, "output_len": 1, "max_batch": 1}


@needs_shared
def test_a_published_run_lands_within_15_percent():
    result = kelisim.simulate(SHARED / "scenarios/llama2-70b-decode.yaml")
    assert result.total_s == pytest.approx(4.735, rel=0.15)


@needs_shared
def test_the_recorded_chat_stream_completes():
    result = kelisim.simulate(SHARED / "scenarios/llama3-8b-serving.yaml")
    assert (result.requests.completed, result.requests.rejected) == (299, 0)


@needs_shared
def test_every_sample_trace_plays():
    paths = [p for p in (SHARED / "samples/request-traces").iterdir() if p.suffix != ".md"]
    assert len(paths) >= 7
    for path in paths:
        rows = len(path.read_text().splitlines()) - (path.suffix == ".csv")
        assert len(served({"requests": path}).inference.requests) == rows
        job = {"requests": path, "count": min(rows, 12)}
        assert kelisim.simulate(served(job)).requests.completed == job["count"]


@needs_shared
def test_published_runs_can_be_written_as_scenarios():
    with (SHARED / "measurements/inference.csv").open() as file:
        rows = {(row["stack"], row["precision"]): row for row in csv.DictReader(file)}
    for row in rows.values():
        job = {key: row[key] for key in ("precision", "kv_precision", "input_len", "output_len")}
        model = Model.named(row["model"])
        # Where tp does not divide the heads, the fullest rank's share sets the pace.
        heads = -(-model.heads // int(row["tp"])) * int(row["tp"])
        scenario = served(
            job | {row["mode"]: row["batch"]},
            model={"base": row["model"], "heads": heads, "head_dim": model.head_dim},
            stack=row["stack"],
            system={"device": row["device"]},
            parallel={key: row[key] for key in ("tp", "pp", "ep")},
        )
        assert not kelisim.estimate(scenario).requests.rejected


@pytest.mark.parametrize("effect", EFFECTS, ids=lambda effect: effect.name)
def test_measured_effects_come_out_in_their_direction(effect):
    assert (effect.speedup() > 1) == (float(effect.measured.split()[-1]) > 1)


def test_p99_ttft_has_its_knee_at_the_service_rate_and_overload_is_warned_of():
    results = [
        kelisim.simulate(served(SHORT | {"rate": rate, "count": 1500}, **ONE_AT_A_TIME))
        for rate in (20, 50, 80, 130)
    ]
    light, half, _, past = (result.ttft_s.p99 for result in results)
    assert light < half < 3 * light
    assert past == pytest.approx(1500 * (1 / 100 - 1 / 130), rel=0.25)
    assert [any("Overload" in w for w in r.warnings) for r in results] == [False] * 3 + [True]


def test_chunked_prefill_lowers_p99_itl_under_long_prompts():
    job = {"rate": 0.8, "count": 15, "input_len": 8000, "output_len": 60}
    whole, chunked = (
        kelisim.simulate(served(job | change, model="llama3-8b", stack="vllm-2025")).itl_s.p99
        for change in ({"chunked_prefill": False}, {"max_batched_tokens": 512})
    )
    assert chunked < whole / 5


def test_goodput_counts_the_requests_within_the_slo_and_a_warm_up_is_left_out():
    job = SHORT | {"batch": 10, "slo": {"ttft": "45 ms"}}
    result = kelisim.simulate(served(job, **ONE_AT_A_TIME))
    assert (result.slo_attained, result.goodput_per_s) == pytest.approx((0.4, 4 / 0.1), rel=0.01)
    warm = kelisim.simulate(served(job | {"warmup": 2}, **ONE_AT_A_TIME))
    assert (warm.slo_attained, warm.ttft_s.mean) == pytest.approx((2 / 8, 0.065), rel=0.01)


def test_gaps_name_what_the_slowest_waited_for_and_what_each_cause_costs():
    gaps = kelisim.gaps(served(SHORT | {"batch": 10}, **ONE_AT_A_TIME))
    assert (gaps.waits[0].cause, gaps.waits[0].slowest_s) == ("queue", pytest.approx(0.09, 0.01))
    assert (gaps.causes[0].cause, gaps.causes[0].gain_s) == ("host", pytest.approx(0.1))
    assert (gaps.critical_path[0].start_s, gaps.critical_path[-1].end_s) == (0, gaps.total_s)
    assert gaps.suggestions[0].change == {"inference.max_batch": 2}


def test_gaps_see_preemption_and_bubbles():
    job = {"batch": 2, "input_len": 16, "output_len": 64, "kv_capacity": 96 * TINY_KV_BYTES / 2}
    gaps = kelisim.gaps(served(job | {"batches_in_flight": 1}, parallel={"pp": 2}))
    assert gaps.waits[1].cause == "preemption"
    assert gaps.causes[0].cause == "bubble"
    assert gaps.causes[0].gain_s == pytest.approx(gaps.total_s / 2, rel=0.01)


def test_reconciled_terms_add_up_to_both_totals():
    found = kelisim.reconcile(served({"batch": 9}, stack="vllm-2025", parallel={"tp": 2, "pp": 2}))
    sums = np.sum([(term.analytic_s, term.timeline_s) for term in found.terms], axis=0)
    assert sums == pytest.approx((found.analytic_s, found.timeline_s))


def test_progress_ends_at_the_count():
    heard = []
    kelisim.simulate(served({"batch": 3, "output_len": 2}), progress=lambda *at: heard.append(at))
    assert heard[-1] == (3, 3)
