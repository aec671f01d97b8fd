"""LLM-Inference-Bench's grid (Chitty-Venkata et al., arXiv 2411.00136), over any deployments."""

from argparse import Namespace
from itertools import product
from statistics import median

from _common import COLOURS, Settings, print_table, write_page
from plotly.subplots import make_subplots

import kelisim

BATCHES, LENGTHS = (1, 16, 32, 64), (128, 512, 2048)


def throughput(deployment: Settings, batch: int, length: int) -> float | None:
    """As the study counts it: tokens in and out, over the time for the whole batch."""
    load = {"batch": batch, "input_len": length, "output_len": length}
    try:
        scenario = kelisim.load({"model": "llama3-8b", "inference": load}, deployment)
        return kelisim.simulate(scenario).tokens_per_s
    except kelisim.ScenarioError as error:
        print(f"No result: {error}")
        return None


def compare(
    title: str,
    deployments: dict[str, Settings],
    measured: dict[tuple[str, str], str],
    options: Namespace,
) -> None:
    """`measured` has the study's ratio of some pairs."""
    batches, lengths = ([16], [16]) if options.quick else (BATCHES, LENGTHS)
    points = list(product(lengths, batches))
    rates = {
        name: {(length, batch): throughput(each, batch, length) for length, batch in points}
        for name, each in deployments.items()
    }
    rows = [
        (*point, *(f"{own[point]:,.0f}" if own[point] else "-" for own in rates.values()))
        for point in points
    ]
    print(f"{title}, in tokens/s")
    print_table(["length", "batch", *rates], rows)
    ratios = []
    for (first, second), ratio in measured.items():
        pairs = zip(rates[first].values(), rates[second].values(), strict=True)
        ours = median(a / b for a, b in pairs if a and b)
        ratios.append((f"{first} over {second}", ratio, f"{ours:.2f}"))
    print()
    print_table(["median ratio", "measured", "simulated"], ratios)

    titles = [f"{length:,} tokens in, and as many out" for length in lengths]
    figure = make_subplots(1, len(lengths), subplot_titles=titles, shared_yaxes=True)
    for column, length in enumerate(lengths, start=1):
        for (name, own), colour in zip(rates.items(), COLOURS, strict=False):
            style = {"line_color": colour, "legendgroup": name, "showlegend": column == 1}
            y = [own[length, batch] for batch in batches]
            figure.add_scatter(x=batches, y=y, name=name, row=1, col=column, **style)
    figure.update_xaxes(title="batch", tickvals=batches)
    figure.update_yaxes(title="tokens/s", rangemode="tozero", col=1)
    write_page(figure, title, options.output)
