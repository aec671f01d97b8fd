"""What a newer logic node, and a newer DRAM, do for training and for decoding.

An A100 is built again with the same die area and power; its links and its host stay.
"""

from _common import COLOURS, print_table, read_options, write_page
from plotly.subplots import make_subplots

import kelisim

SYSTEM = {"device": "a100-80gb"}
JOBS = {
    "training step": {
        "model": {"base": "gpt3-175b", "layers": 4},
        "system": SYSTEM | {"devices": 8},
        "training": {"global_batch": 256, "micro_batch": 2, "zero_stage": 3},
    },
    "batch-1 decode": {
        "model": "llama3-8b",
        "system": SYSTEM,
        "inference": {"batch": 1, "input_len": 16, "output_len": 128},
    },
}
CHANGES = {
    "logic_node": ["n7", "n5", "n3", "n2"],
    "dram": ["hbm2e", "hbm3", "hbm3e", "hbm4"],
}

options = read_options(__doc__)
steps = {key: [{key: value} for value in values] for key, values in CHANGES.items()}
steps["both"] = [logic | dram for logic, dram in zip(*steps.values(), strict=True)]
figure, rows = make_subplots(1, 3, subplot_titles=list(steps), shared_yaxes=True), []
for column, changes in enumerate(steps.values(), start=1):
    changes = changes[:: 3 if options.quick else 1]
    names, speedups = [", ".join(change.values()) for change in changes], []
    for (job, scenario), colour in zip(JOBS.items(), COLOURS, strict=False):
        settings = [{f"system.device.{key}": v for key, v in each.items()} for each in changes]
        results = [kelisim.simulate(kelisim.load(scenario, each)) for each in settings]
        speedups.append([results[0].total_s / result.total_s for result in results])
        style = {"line_color": colour, "legendgroup": job, "showlegend": column == 1}
        figure.add_scatter(x=names, y=speedups[-1], name=job, row=1, col=column, **style)
    for name, result, *own in zip(names, results, *speedups, strict=True):
        device = result.scenario.system.device
        rates = f"{device.peak_flops / 1e12:,.0f}", f"{device.memory_bandwidth / 1e9:,.0f}"
        rows.append((name, *rates, *(f"{speedup:.2f}" for speedup in own)))

print_table(["", "TFLOP/s", "GB/s", *JOBS], rows)
figure.update_yaxes(title="speed-up over the A100", rangemode="tozero", col=1)
write_page(figure, "Newer logic speeds up training; newer memory, decoding", options.output)
