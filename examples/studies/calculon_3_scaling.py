"""Calculon's third study: strong scaling, with cliffs where the devices divide badly.

At each size the closed forms pick among the grids that the batch and the layers allow.
"""

from collections.abc import Iterator

import plotly.graph_objects as go
from _common import (
    Settings,
    degrees,
    fastest,
    grid,
    print_table,
    read_options,
    samples_per_s,
    write_page,
)

BATCH = 3072
LAYERS = {"gpt3-175b": 96, "megatron-530b": 105}
TRAINING = {"global_batch": BATCH, "zero_stage": 1, "dp_overlap": True}


def plans(devices: int, layers: int) -> Iterator[Settings]:
    for tp in (4, 8):
        for pp in range(4, layers // 2 + 1):
            if devices % (tp * pp) == 0 and BATCH % (devices // tp // pp) == 0:
                for chunks, recompute in ((1, "none"), (min(3, layers // pp), "none"), (1, "full")):
                    yield grid(tp, pp, chunks) | {"training.recompute": recompute}


options = read_options(__doc__)
sizes = [1280] if options.quick else range(256, 6144 + 1, 256)
figure, columns = go.Figure(), []
for model, layers in LAYERS.items():
    systems = [{"device": "h100-sxm", "devices": devices} for devices in sizes]
    results = [
        fastest(
            {"model": model, "system": system, "training": TRAINING},
            plans(system["devices"], layers),
        )
        for system in systems
    ]
    cuts = [r and degrees(r) for r in results]
    mfu = [100 * result.mfu if result else 0 for result in results]
    figure.add_scatter(x=list(sizes), y=mfu, name=model, mode="lines+markers", hovertext=cuts)
    columns.append([f"{samples_per_s(r):,.0f}" if r else "-" for r in results])
    columns.append([cut or "no plan" for cut in cuts])

titles = [title for model in LAYERS for title in (f"{model}, samples/s", "tp, pp, dp")]
print_table(["devices", *titles], zip(sizes, *columns, strict=True))
figure.update_layout(xaxis_title="devices", yaxis_title="MFU (%); 0 where no plan fits")
figure.update_yaxes(rangemode="tozero")
write_page(figure, f"Strong scaling on H100, at a batch of {BATCH:,}", options.output)
