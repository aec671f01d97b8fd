"""Calculon's second study: among all the plans that fit, the best is a needle in a haystack.

Plans are drawn at random and costed by the closed forms; `search` finds the best.
"""

import random
from statistics import quantiles

import plotly.graph_objects as go
from _common import Settings, fastest, grid, print_table, read_options, samples_per_s, write_page

import kelisim

SCENARIO = {
    "model": "gpt3-175b",
    "system": {"device": "a100-80gb", "devices": 4096},
    "training": {"global_batch": 4096},
}
DEGREES = (1, 2, 4, 8, 16, 32)
CHOICES = {
    "training.micro_batch": (1, 2, 4, 8),
    "training.recompute": ("none", "full"),
    "training.zero_stage": (0, 1, 2, 3),
    "training.sequence_parallel": (False, True),
    "training.tp_overlap": (False, True),
    "training.dp_overlap": (False, True),
}
CHUNKS = (1, 2, 3, 6)


def drawn(rng: random.Random) -> Settings:
    cut = grid(rng.choice(DEGREES), rng.choice(DEGREES), rng.choice(CHUNKS))
    return cut | {key: rng.choice(values) for key, values in CHOICES.items()}


options, rng = read_options(__doc__), random.Random(0)
draws = 12 if options.quick else 1500
results = filter(None, (fastest(SCENARIO, [drawn(rng)]) for _ in range(draws)))
speeds = sorted(map(samples_per_s, results))

# The search covers the same plans as the draws.
only = CHOICES | {"tp": DEGREES, "pp": DEGREES, "virtual_stages": CHUNKS, "cp": [1]}
only |= {"schedule": ["1f1b", "interleaved"], "offload": [[]]}
if options.quick:
    only = {key: values[:1] for key, values in only.items()} | {"tp": [8], "pp": [16]}
found = kelisim.search(SCENARIO, only=only, top=1)
best = samples_per_s(kelisim.estimate(found.plans[0].scenario))

print(f"{len(speeds):,} of {draws:,} random plans are valid and fit.")
print(f"The best of {found.evaluated:,}: {found.plans[0].in_words}.\n")
marks = dict(zip(("lower quartile", "median", "upper quartile"), quantiles(speeds), strict=True))
marks = {"worst drawn": speeds[0], **marks, "best drawn": speeds[-1], "best searched": best}
rows = [(name, f"{speed:.1f}", f"{speed / best:.0%}") for name, speed in marks.items()]
print_table(["plan", "samples/s", "of the best"], rows)
print(f"\n{sum(speed >= 0.9 * best for speed in speeds) / draws:.1%} of the draws are within 10%.")

figure = go.Figure(go.Histogram(x=speeds, nbinsx=50))
figure.add_vline(best, line_dash="dash", annotation_text="best", annotation_position="top left")
figure.update_layout(xaxis_title="samples/s", yaxis_title="random plans that fit")
write_page(figure, "GPT-3 175B on 4,096 A100: the speeds of its plans", options.output)
