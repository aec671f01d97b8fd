"""Calculon's fourth study: Megatron-1T on 4,096 H100, with everything offloaded.

The table is by the closed forms, with slow memory of unlimited size and speed. Then, unless
--quick, the timeline finds the least speed that hides offloading, at Calculon's best tp and pp.
"""

from collections.abc import Iterator

from _common import (
    EVERYTHING,
    GIB,
    UNLIMITED,
    Settings,
    fastest,
    grid,
    print_table,
    read_options,
    samples_per_s,
    write_page,
)
from plotly.subplots import make_subplots

import kelisim

DEVICES = BATCH = 4096
SCENARIO = {
    "model": "megatron-1t",
    "system": {"device": "h100-sxm", "devices": DEVICES, "slow_memory": {"bandwidth": UNLIMITED}},
    "training": {"global_batch": BATCH, "offload": EVERYTHING, "gradient_precision": "bf16"},
}
PPS = (1, 2, 4, 8, 16, 32)
# Isaev et al., SC 2023: by tp, samples/s and GiB of HBM for each pp.
CALCULON = {
    32: [(213, 12), (207, 12), (204, 7), (200, 10), (197, 10), (192, 9)],
    16: [(246, 14), (239, 14), (234, 9), (230, 9), (224, 19), (217, 18)],
    8: [(248, 41), (250, 18), (245, 18), (239, 13), (232, 36), (222, 35)],
    4: [(177, 72), (238, 72), (241, 25), (235, 25), (223, 72), (211, 66)],
    2: [(42, 36), (93, 50), (159, 43), (175, 43), (169, 44), (162, 38)],
    1: [(42, 72), (38, 72), (97, 72), (145, 72), (155, 73), (144, 73)],
}


def plans(tp: int, pp: int) -> Iterator[Settings]:
    """ZeRO-2 reduces gradients after every microbatch, so it wants few and large ones."""
    node = {"system.devices_per_node": max(8, tp), "training.tp_overlap": tp > 1}
    cut = grid(tp, pp, min(16, 128 // pp)) | node | {"training.dp_overlap": True}
    for zero_stage, micro_batch in sorted({(1, 1), (1, min(2, tp)), (2, tp), (2, max(1, tp // 2))}):
        yield cut | {"training.zero_stage": zero_stage, "training.micro_batch": micro_batch}


def figures(result: kelisim.Result | None) -> tuple[float, float] | None:
    return result and (samples_per_s(result), result.memory.peak_bytes / GIB)


def words(cell: tuple[float, float] | None) -> str:
    return "{:.0f}, {:.0f}".format(*cell) if cell else "no fit"


options = read_options(__doc__)
results = {tp: [fastest(SCENARIO, plans(tp, pp)) for pp in PPS] for tp in CALCULON}
tables = {"kelisim": {tp: list(map(figures, row)) for tp, row in results.items()}}
tables["Calculon"] = CALCULON

print("Samples/s, and GiB of HBM")
rows = [(f"tp {tp:2} {tool}", *map(words, tables[tool][tp])) for tp in CALCULON for tool in tables]
print_table(["", *(f"pp {pp}" for pp in PPS)], rows)
fitting = sorted((r for row in results.values() for r in row if r), key=samples_per_s)
best, plan = fitting[-1], fitting[-1].scenario.parallel
print(
    f"\nkelisim's best, tp {plan.tp} and pp {plan.pp}, is {fitting[0].total_s / best.total_s:.1f} "
    f"times its worst, at {best.mfu:.0%} MFU,\nwith {best.memory.slow_peak_bytes / GIB:.0f} GiB "
    "of slow memory. Calculon's, tp 8 and pp 2: 6.5 times, 549 GiB."
)
if not options.quick:
    theirs = results[8][PPS.index(2)].scenario
    asked = kelisim.load(theirs, {"system.slow_memory.bandwidth": "131 GB/s"})
    need = kelisim.design_bandwidth(asked, link="offload").links[0]
    rate = need.least_bytes_per_s or need.negligible_bytes_per_s
    print(
        f"At tp 8 and pp 2, with microbatches of {theirs.training.micro_batch}, offloading costs "
        f"under 2% from {rate / 1e9:g} GB/s. Calculon's needs 131 GB/s."
    )

figure = make_subplots(1, 2, subplot_titles=list(tables), shared_yaxes=True)
for column, table in enumerate(tables.values(), start=1):
    top = max(cell[0] for row in table.values() for cell in row if cell)
    figure.add_heatmap(
        x=list(map(str, PPS)),
        y=list(map(str, table)),
        z=[[100 * cell[0] / top if cell else 0 for cell in row] for row in table.values()],
        text=[list(map(words, row)) for row in table.values()],
        texttemplate="%{text}",
        coloraxis="coloraxis",
        row=1,
        col=column,
    )
figure.update_xaxes(title="pp", type="category")
figure.update_yaxes(type="category", autorange="reversed")
figure.update_layout(yaxis_title="tp", coloraxis_colorscale="Blues")
figure.update_layout(coloraxis_colorbar_title="% of its best")
write_page(figure, "Megatron-1T on 4,096 H100: samples/s, and GiB of HBM", options.output)
