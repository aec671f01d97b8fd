"""Bad and extreme values at every key. FUZZ_ROUNDS=100000 tries them all, which takes minutes."""

import os
import random

import pytest

import kelisim
from kelisim.scenario.loading import load
from tests.support import mutations
from tests.support.mutations import SCENARIOS, check_finite, loaded

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
KEYS = dict(mutations.typed_keys())
NUMERIC = [key for key, kinds in KEYS.items() if kinds & {int, float}]
# These set the amount of work, and at their largest are valid but long.
WORK = ("global_batch", "count", "batch", "concurrency", "output_len", "devices", "dp")


def some(items, count, seed):
    return random.Random(seed).sample(items, min(len(items), count))


def home(key):
    """A scenario that has the sections and lists on the way to this key."""
    if key.startswith("inference"):
        return SCENARIOS["arrivals"]
    own = ("model.latent", "system.preset", "system.topology.links")
    return SCENARIOS["experts" if key.startswith(own) else "pipeline"]


def test_the_keys_reach_into_lists_mappings_and_unions():
    assert {
        "system.stragglers.0.slowdown",
        "system.device.matrix_rates.bf16",
        "inference.input_len.sigma",
        "inference.speculative.draft_model.latent.kv_rank",
    } <= set(NUMERIC)


def test_no_numeric_key_takes_what_is_no_number():
    values = (*mutations.NEVER_A_NUMBER, True, [[]], {"x": 1})
    for key in NUMERIC:
        for value in some(values, 1 + ROUNDS // 1000, key):
            assert loaded(home(key), {key: value}) is None, (key, value)


def test_a_wrongly_typed_value_is_refused_at_its_key_or_is_harmless():
    cases = [(key, value) for key in KEYS for value in mutations.WRONGLY_TYPED]
    for key, value in some(cases, 3 * ROUNDS, 0):
        if scenario := loaded(home(key), {key: value}):
            check_finite(scenario, kelisim.simulate)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_least_and_the_most_that_a_key_takes_give_a_finite_result(name):
    given = SCENARIOS[name]
    other_job = "inference" if "training" in given else "training"
    assert kelisim.simulate(load(given)).total_s > 0
    cases = [(key, way) for key in NUMERIC if not key.startswith(other_job) for way in (1, -1)]
    for key, way in some(cases, ROUNDS // 20, name):
        ladder = [each for each in mutations.LADDER if each <= 64 or not key.endswith(WORK)]
        if scenario := next(filter(None, (loaded(given, {key: v}) for v in ladder[::way])), None):
            check_finite(scenario, kelisim.estimate)
            check_finite(scenario, kelisim.simulate)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("training.seq_len=010", "training.seq_len=10"),
        ("Training.SEQ_LEN=1_000", "training.seq_len=1e3"),
        ("training.recompute=off", "training.recompute=none"),
        ("training.flash_attention=no", "training.flash_attention='FALSE'"),
        ("system.device={Base: H100-SXM}", "system.device=h100-sxm"),
    ],
)
def test_another_spelling_gives_the_same_scenario(typed, clean):
    assert load(SCENARIOS["pipeline"], [typed]) == load(SCENARIOS["pipeline"], [clean])


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("name=no", "put it in quotes"),
        ("system.host_pauses.0.duration=1:30", "is not a time"),
        ("system.jitter=0,1", "one number or several"),
        pytest.param("name=" + "[" * 50_000, "32 levels", id="deep value"),
        pytest.param("a." * 50_000 + "a=1", "32 levels", id="deep key"),
        pytest.param(f"system.stragglers.{'9' * 5000}=1", "not a position", id="long position"),
    ],
)
def test_what_could_be_misread_or_is_past_a_limit_is_refused(typed, message):
    with pytest.raises(kelisim.ScenarioError, match=message):
        load(SCENARIOS["pipeline"], [typed])
