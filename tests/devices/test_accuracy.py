"""The shipped constants against other people's kernel timings."""

import csv
from functools import cache

import numpy as np
import pytest

from kelisim.devices.device import Device
from kelisim.devices.kernels import Attention, Gemm, Heads
from kelisim.devices.roofline import Roofline
from kelisim.devices.stack import Stack
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared


def gemm_of(row):
    m, n, k, batch = (int(row[key]) for key in ("m", "n", "k", "batch"))
    return Gemm(m, n, k, row["dtype"], row["dtype"], "fp16", batch)


def attention_of(row):
    heads, kv_heads, dim = (int(row[key]) for key in ("heads", "kv_heads", "head_dim"))
    held = Heads(heads, kv_heads, dim, dim, 2 * kv_heads * dim, row["dtype"], row["kv_dtype"])
    return Attention(held, int(row["batch"]), int(row["query_len"]), int(row["kv_len"]))


@cache
def errors(table):
    """Each row's kernel, and the signed relative error of its time."""
    kernel_of = {"gemm": gemm_of, "attention": attention_of}[table]
    models = {name: Roofline(Device.named(name), Stack()) for name in Device.names()}
    with (SHARED / "measurements" / f"{table}.csv").open() as file:
        rows = [(kernel_of(row), row) for row in csv.DictReader(file)]
    return [
        (kernel, models[row["device"]].cost(kernel).time_s / float(row["time_s"]) - 1)
        for kernel, row in rows
    ]


def is_training(gemm):
    return gemm.m >= 2048 and all(1024 <= side < 30_000 for side in (gemm.n, gemm.k))


def is_decode(gemm):
    return gemm.m <= 256 and gemm.n * gemm.k >= 2048 * 4096


@pytest.mark.parametrize(
    ("table", "chosen", "most_error"),
    [
        pytest.param("gemm", lambda gemm: not gemm.quantised, 0.095, id="16 bits"),
        pytest.param("gemm", lambda gemm: gemm.quantised, 0.10, id="fp8"),
        pytest.param("gemm", is_training, 0.08, id="training shapes"),
        pytest.param("gemm", is_decode, 0.08, id="decode shapes"),
        pytest.param("attention", lambda kernel: kernel.query_len > 1, 0.12, id="prefill"),
        pytest.param("attention", lambda kernel: kernel.query_len == 1, 0.12, id="decode"),
    ],
)
def test_mean_error_is_small_and_unbiased(table, chosen, most_error):
    signed = np.array([error for kernel, error in errors(table) if chosen(kernel)])
    assert len(signed) > 100
    assert np.abs(signed).mean() < most_error
    assert abs(signed.mean()) < 0.03
