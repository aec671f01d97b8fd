"""The name and the one colour of each kind of time and memory, readable by the colour-blind."""

from collections.abc import Iterator
from itertools import cycle

from kelisim.export.report.parts import Key

INK, MUTED, GRID, ALARM = "#1c2430", "#5b6675", "#e6e9ee", "#b3261e"
NEUTRAL = "#5f7896"
"""For what is of no kind."""

# Computing is cool, traffic is warm and waiting is grey. Within each, lightness tells them apart.
TIME = {
    "compute": Key("compute", "#2a6fbb"),
    "recompute": Key("recompute", "#5cc8ea"),
    "optimizer": Key("optimizer", "#15255c"),
    "exposed_tp": Key("tensor-parallel traffic", "#eb9b00"),
    "exposed_pp": Key("pipeline traffic", "#f7e15e"),
    "exposed_dp": Key("data-parallel traffic", "#b8430f"),
    "exposed_cp": Key("context-parallel traffic", "#f5b79c"),
    "exposed_ep": Key("expert-parallel traffic", "#6e1146"),
    "offload": Key("offload", "#3f9b6a"),
    "bubble": Key("pipeline bubble", "#bcc1ca"),
    "straggler": Key("stragglers", "#4d3d08"),
    "host": Key("host overhead", "#666b75"),
    "idle": Key("idle", "#e6e8ec"),
    # A timeline parts compute into passes, which take shades of its blue.
    "forward": Key("forward", "#7fb2f0"),
    "backward": Key("backward", "#2a6fbb"),
    "weight grad": Key("weight gradient", "#1d4a8f"),
    "forward & backward": Key("forward with backward", "#528fd8"),
    "prefill": Key("step with prefill", "#2a6fbb"),
    "decode": Key("decode step", "#7fb2f0"),
    # The causes of gaps part the bubble in two, and take contention out of the traffic.
    "pipeline_fill_drain": Key("pipeline fill and drain", "#bcc1ca"),
    "unbalanced_stage": Key("unbalanced stages", "#bcc1ca"),
    "contended_link": Key("contended links", "#111111"),
    "slow_link": Key("slow links", "#111111"),
}
MEMORY = {
    "weights": Key("weights", "#3d2c7d"),
    "gradients": Key("gradients", "#8272c4"),
    "optimizer": Key("optimizer state", "#cbc2ee"),
    "activations": Key("activations", "#1e7a55"),
    "kv_cache": Key("KV cache", "#a5d68a"),
    "other": Key("other", "#9a9a94"),
}

SCALE = ("#b5de2b", "#35b779", "#26828e", "#3e4989", "#440154")
"""Viridis from its green end: its lightness falls steadily, so it reads without hues."""

# Okabe and Ito's colours; a symbol tells series apart as well.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
SYMBOLS = {"●": "circle", "■": "square", "◆": "diamond", "▲": "triangle-up", "▼": "triangle-down"}


def time_key(kind: str) -> Key:
    """A saved result may have a kind that this release does not know."""
    return TIME.get(kind) or Key(kind.replace("_", " "), NEUTRAL)


def series_keys(labels: list[str]) -> Iterator[Key]:
    """For things of no fixed kind: devices, replicas, the values of a setting."""
    return map(Key, labels, cycle(_COLOURS), cycle(SYMBOLS))


def shade(share: float) -> str:
    """A colour for a quantity from 0 to 1."""
    at = min(int(place := share * (len(SCALE) - 1)), len(SCALE) - 2)
    below, above = (bytes.fromhex(colour[1:]) for colour in SCALE[at : at + 2])
    mixed = (round(a + (b - a) * (place - at)) for a, b in zip(below, above, strict=True))
    return f"#{bytes(mixed).hex()}"
