"""Calculon's fifth study: the fastest system of eight-GPU nodes that $100 million buys."""

import plotly.graph_objects as go
from _common import print_table, read_options, samples_per_s, write_page

import kelisim

SCENARIO = {
    "model": "gpt3-175b",
    "system": {"device": "h100-sxm"},
    "training": {"global_batch": 1536},
}
DEVICES = ["a100-80gb", "h100-sxm", "h200", "b200", "mi300x"]
# Megatron's usual plans, so that each system's search takes seconds.
ONLY = {
    "tp": [4, 8],
    "cp": [1],
    "micro_batch": [1],
    "schedule": ["interleaved"],
    "virtual_stages": [3],
    "recompute": ["none"],
    "zero_stage": [1],
    "overlap": [True],
    "offload": [[]],
}
QUICK = {"tp": [8], "pp": [8], "dp": [24]}

options = read_options(__doc__)
answer = kelisim.design_budget(
    SCENARIO,
    money="100M",
    device=["b200"] if options.quick else DEVICES,
    only=ONLY | QUICK if options.quick else ONLY,
)
rows = [
    (
        each.name,
        f"{each.devices:,}",
        f"{each.price_usd / 1e6:.1f}",
        f"{each.peak_w / 1e6:.2f}",
        f"{samples_per_s(each.plan):,.0f}",
        "yes" if each.validated else "no",
    )
    for each in answer.systems
]
print_table(["system", "devices", "$ million", "MW", "samples/s", "validated"], rows)
print(f"\nThe winner's plan: {answer.systems[0].plan.in_words}.")
print(*(f"warning: {warning}" for warning in answer.warnings), sep="\n")

figure = go.Figure()
for validated, name in ((True, "validated"), (False, "not validated")):
    own = [each for each in answer.systems if each.validated == validated]
    figure.add_bar(
        x=[samples_per_s(each.plan) for each in own],
        y=[f"{each.name}: {each.devices:,} GPUs" for each in own],
        text=[f"${each.price_usd / 1e6:.0f} million" for each in own],
        name=name,
        orientation="h",
    )
figure.update_layout(
    barmode="stack", xaxis_title="samples/s", yaxis_categoryorder="total ascending"
)
write_page(figure, "GPT-3 175B on the eight-GPU nodes that $100 million buys", options.output)
