"""Calculon's sixth study: what it takes to train 100 trillion parameters, by the closed forms."""

from collections.abc import Iterator
from itertools import product

import plotly.graph_objects as go
from _common import (
    EVERYTHING,
    GIB,
    Settings,
    degrees,
    fastest,
    grid,
    print_table,
    read_options,
    write_page,
)

MODEL = {"layers": 512, "hidden": 131072, "ffn": 491520, "heads": 1024, "vocab": 51200}
TRAINING = {"global_batch": 16384, "gradient_precision": "bf16", "dp_overlap": True}
MEMORIES = {
    "HBM alone": {},
    "offload to 1 TiB at 200 GB/s": {
        "system.slow_memory": {"capacity": "1 TiB", "bandwidth": "200 GB/s"},
        "training.offload": EVERYTHING,
    },
}


def plans(memory: Settings) -> Iterator[Settings]:
    for tp, pp, recompute in product((32, 64), (64, 128, 256), ("none", "full")):
        overlap = {"training.tp_overlap": True, "training.zero_stage": 1}
        yield grid(tp, pp) | overlap | {"training.recompute": recompute} | memory


options = read_options(__doc__)
sizes = [4096] if options.quick else [4096 << doublings for doublings in range(7)]
figure, rows = go.Figure(), []
for name, memory in MEMORIES.items():
    fitting = {}
    for devices in sizes:
        system = {"device": "h100-sxm", "devices": devices, "devices_per_node": 64}
        scenario = {"model": MODEL, "system": system, "training": TRAINING | {"tokens": 1e12}}
        if not (result := fastest(scenario, plans(memory))):
            rows.append((name, f"{devices:,}", "no fit", "", "", "", ""))
            continue
        fitting[devices] = result.days / 365.25
        cut = degrees(result)
        held = (
            f"{each / GIB:.0f}"
            for each in (result.memory.peak_bytes, result.memory.slow_peak_bytes)
        )
        rows.append((name, f"{devices:,}", cut, f"{result.mfu:.0%}", *held, f"{result.days:,.0f}"))
    figure.add_scatter(x=list(fitting), y=list(fitting.values()), name=name, mode="lines+markers")

print_table(["memory", "devices", "tp, pp, dp", "MFU", "HBM, GiB", "slow, GiB", "days"], rows)
figure.update_xaxes(
    title="H100, in scale-up domains of 64", type="log", tickvals=sizes, tickformat=","
)
figure.update_yaxes(title="years for a trillion tokens", type="log", minorloglabels="complete")
write_page(figure, "100 trillion parameters; a line starts where a plan first fits", options.output)
