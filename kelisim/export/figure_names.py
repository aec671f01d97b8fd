"""What people call each of a result's flat figures, and its unit."""

from typing import Any, NamedTuple

from kelisim.units import GIB, format_memory, format_time

_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "latency": "latency"}


class Named(NamedTuple):
    label: str
    unit: str = ""
    scale: float = 1.0
    """From the figure to its value in `unit`."""


_NAMES = {
    "total_s": Named("total time", "s"),
    "tokens_per_s": Named("throughput", "tokens/s"),
    "output_tokens_per_s": Named("output", "tokens/s"),
    "mfu": Named("MFU", "%", 100),
    "global_batch": Named("batch", "sequences"),
    "peak_bytes": Named("peak memory", "GiB", 1 / GIB),
    "days": Named("whole run", "days"),
    "energy_j": Named("energy", "J"),
    "cost_usd": Named("cost", "USD"),
    "goodput_per_s": Named("goodput", "requests/s"),
    "slo_attained": Named("within SLO", "%", 100),
}


def named(figure: str) -> Named:
    if figure in _NAMES:
        return _NAMES[figure]
    if not figure.endswith("_s"):
        return Named(figure)
    first, *rest = figure.removesuffix("_s").split("_")
    return Named(" ".join([_LATENCIES.get(first, first), *rest]), "s")


def shown(figure: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "NO"
    _, unit, scale = named(figure)
    if unit in ("s", "GiB"):
        return format_time(value) if unit == "s" else format_memory(value)
    if unit == "%":
        return f"{value * scale:.1f}%"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
