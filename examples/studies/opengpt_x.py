"""OpenGPT-X (John and Herten, 2023): an 800M GPT on four A100, and on four H100 PCIe."""

import plotly.graph_objects as go
from _common import print_table, read_options, write_page

import kelisim

SCENARIO = {
    "model": {"layers": 16, "hidden": 2048, "heads": 8, "vocab": 50257},
    "stack": "megatron-2023",
    "system": {"devices": 4, "devices_per_node": 4},
    "training": {"seq_len": 2048, "micro_batch": 4, "zero_stage": 1},
}
NODES = {
    "A100": {"system.device": "a100-40gb", "system.scale_up": "nvlink-mesh-a100"},
    "H100 PCIe": {"system.device": "h100-pcie"},
}


def tflops(result: kelisim.Result) -> float:
    return result.mfu * result.scenario.system.device.peak_flops / 1e12


def saving(old: kelisim.Result, new: kelisim.Result) -> float:
    """Of the GPUs' energy for one step, as their own sensors report it."""
    return 1 - new.device_power_w * new.total_s / (old.device_power_w * old.total_s)


options = read_options(__doc__)
batches = [16] if options.quick else [16, 64, 256, 1024]
figure, results = go.Figure(), []
for name, node in NODES.items():
    scenarios = (kelisim.load(SCENARIO, node | {"training.global_batch": n}) for n in batches)
    results.append(list(map(kelisim.simulate, scenarios)))
    figure.add_scatter(x=batches, y=list(map(tflops, results[-1])), name=name)

rows = [
    (
        batch,
        *(f"{tflops(result):.0f}, {result.device_power_w:.0f}" for result in (old, new)),
        f"{old.total_s / new.total_s:.2f}",
        f"{saving(old, new):.0%}",
    )
    for batch, old, new in zip(batches, *results, strict=True)
]
print("TFLOP/s and watts of one GPU")
print_table(
    ["batch", *NODES, "speed-up", "less energy"], [*rows, ("measured", "", "", "1.5", "19%")]
)
figure.update_xaxes(title="global batch", type="log", tickvals=batches)
figure.update_yaxes(title="TFLOP/s of one GPU", rangemode="tozero")
write_page(figure, "An 800M GPT, data parallel on one node", options.output)
