import pytest
from pytest import approx

import kelisim
from tests.support.commands import answer, command
from tests.support.scenarios import SMALL

IDEAL = SMALL | {"stack": "ideal"}


@pytest.fixture
def file(tmp_path):
    def write(text, name="own.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_a_device_twice_as_fast_in_everything_halves_the_step(file):
    own = file(
        "devices:\n"
        "  Slow: {peak_flops: 100 TFLOP/s, memory_bandwidth: 1 TB/s, memory_capacity: 80 GiB}\n"
        "  fast: {base: slow, peak_flops: 200 TFLOP/s, memory_bandwidth: 2 TB/s}\n"
    )
    slow, fast = (
        kelisim.simulate(kelisim.load(IDEAL, {"system.device": name}, catalog=own))
        for name in ("slow", "fast")
    )
    assert slow.total_s == approx(2 * fast.total_s)
    again = kelisim.simulate(fast.to_dict()["scenario"])
    assert (again.total_s, again.scenario.system.device.name) == (fast.total_s, "fast")


def test_a_changed_entry_reaches_defaults_and_variants_and_the_later_file_wins(file):
    first = file("nics: {connectx-7: {bandwidth: 1 GB/s, per_node: 2}}", "first.yaml")
    second = file("nics: {connectx-7: {bandwidth: 2 GB/s}}", "second.yaml")
    scenario = kelisim.load(SMALL, catalog=[first, second])
    for each in (scenario, kelisim.load(scenario, {"parallel.dp": 2})):
        assert (each.system.nic.bandwidth, each.system.nic.per_node) == (2e9, 2)
    assert kelisim.load(SMALL).system.nic.bandwidth == 50e9


def test_list_and_show_know_the_users_entries(file):
    own = file("models: {ours: {base: gpt2, layers: 24, description: Twice as deep}}")
    listed = answer("list", "models", "--catalog", own)["models"]
    assert {"name": "ours", "description": "Twice as deep"} in listed
    layer = 12 * 768**2 + 13 * 768
    assert answer("show", "ours", "--catalog", own)["parameters"] == 124_439_808 + 12 * layer


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("device: {}", "Did you mean 'devices'"),
        ("format: 2", "newer kelisim"),
        ("devices: [a]", "mapping of names"),
        ("devices: {a: {base: b}, b: {base: a}}", "its own base"),
        ("devices: {h200: {base: b200}}", "Leave out base"),
        ("devices: {mine: {base: h200, peak_flop: 3}}", "devices.mine.peak_flop"),
        ("stacks: {unused: {step_overhead: -1}}", "stacks.unused.step_overhead"),
    ],
)
def test_a_bad_file_is_refused_even_where_its_entry_is_not_used(file, text, said):
    ran = command("list", "--catalog", file(text))
    assert ran.code == 2
    assert said in ran.err and "own.yaml" in ran.err
