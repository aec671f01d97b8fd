"""Calculon's first study: tensor against pipeline against data parallelism, by the closed forms."""

from _common import COLOURS, GIB, degrees, grid, print_table, read_options, write_page
from plotly.subplots import make_subplots

import kelisim

SCENARIO = {
    "model": "megatron-1t",
    "stack": "megatron-2022",
    "system": {"device": "a100-80gb", "devices": 4096},
    "training": {"global_batch": 4096, "recompute": "full", "zero_stage": 1},
}
TRADES = {
    "tp against pp, at dp 32": [(tp, 128 // tp) for tp in (1, 2, 4, 8, 16, 32)],
    "pp against dp, at tp 8": [(8, pp) for pp in (1, 2, 4, 8, 16, 32, 64, 128)],
    "tp against dp, at pp 32": [(tp, 32) for tp in (1, 2, 4, 8, 16, 32)],
}
TIMES = ["compute", "recompute", "bubble", "exposed_tp", "exposed_pp", "exposed_dp"]

options = read_options(__doc__)
figure, rows = (
    make_subplots(2, 3, subplot_titles=list(TRADES), shared_xaxes=True, shared_yaxes=True),
    [],
)
for column, cuts in enumerate(TRADES.values(), start=1):
    # The scale-up domain grows with tp, so that no cut is ruled out by the size of a node.
    plans = [grid(tp, pp) | {"system.devices_per_node": max(8, tp)} for tp, pp in cuts]
    results = [kelisim.estimate(kelisim.load(SCENARIO, p)) for p in plans[: options.quick or None]]
    names = [degrees(result) for result in results]
    times = {kind: [result.breakdown_s[kind] for result in results] for kind in TIMES}
    times["other"] = [r.total_s - sum(r.breakdown_s[kind] for kind in TIMES) for r in results]
    peaks = [result.memory.peak_bytes / GIB for result in results]
    for (kind, seconds), colour in zip(times.items(), COLOURS, strict=False):
        legend = {"name": kind, "legendgroup": kind, "showlegend": column == 1}
        figure.add_bar(x=names, y=seconds, marker_color=colour, row=1, col=column, **legend)
    figure.add_bar(x=names, y=peaks, marker_color=COLOURS[-1], showlegend=False, row=2, col=column)
    figure.add_hline(results[0].memory.capacity_bytes / GIB, line_dash="dash", row=2, col=column)
    rows += [
        (name, f"{r.total_s:.1f}", f"{r.mfu:.1%}", f"{peak:,.0f}", "yes" if r.memory.fits else "no")
        for name, r, peak in zip(names, results, peaks, strict=True)
    ]

print_table(["tp, pp, dp", "step, s", "MFU", "GiB", "fits"], dict.fromkeys(rows))
figure.update_xaxes(title="tp, pp, dp", row=2)
figure.update_yaxes(title="step time (s)", row=1, col=1)
figure.update_yaxes(type="log", dtick="D2", minorloglabels="complete", row=2)
figure.update_yaxes(title="memory (GiB); dashed: capacity", row=2, col=1)
figure.update_layout(barmode="stack")
write_page(figure, "Megatron-1T on 4,096 A100: three ways to cut it", options.output)
