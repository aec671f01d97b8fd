"""A result's headline figures, each under one flat name."""

from collections.abc import Mapping
from typing import Any

FIGURES = {
    "total_s": "total_s",
    "tokens_per_s": "tokens_per_s",
    "output_tokens_per_s": "output_tokens_per_s",
    "mfu": "mfu",
    "devices": "scenario.system.devices",
    "global_batch": "scenario.training.global_batch",
    "fits": "memory.fits",
    "peak_bytes": "memory.peak_bytes",
    "days": "days",
    "energy_j": "energy_j",
    "cost_usd": "cost_usd",
    **{
        f"{latency}_{which}_s": f"{latency}_s.{which}"
        for latency in ("ttft", "tpot", "latency")
        for which in ("mean", "p50", "p99")
    },
    "goodput_per_s": "goodput_per_s",
    "slo_attained": "slo_attained",
    "rejected": "requests.rejected",
    "preemptions": "requests.preemptions",
}
"""Each with its place in a result."""


def figures_of(result: Mapping[str, Any]) -> dict[str, float]:
    """From a result's JSON form; those that it lacks are left out."""
    found = {}
    for name, path in FIGURES.items():
        value: Any = result
        for step in path.split("."):
            value = value.get(step) if isinstance(value, Mapping) else None
        if isinstance(value, int | float):
            found[name] = value
    return found
