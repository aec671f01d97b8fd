"""A timeline simulator for distributed LLM training and inference.

scenario = kelisim.load("run.yaml", {"parallel.tp": 4})
result = kelisim.simulate(scenario)
result.write_trace("run.pftrace")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kelisim.errors import ScenarioError

if TYPE_CHECKING:
    from kelisim.api import (
        Result,
        Scenario,
        capacity,
        compare,
        estimate,
        gaps,
        load,
        reconcile,
        search,
        simulate,
        sweep,
    )

__all__ = [
    "Result",
    "Scenario",
    "ScenarioError",
    "capacity",
    "compare",
    "estimate",
    "gaps",
    "load",
    "reconcile",
    "search",
    "simulate",
    "sweep",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `kelisim --help` starts at once.
    if name in __all__:
        return getattr(import_module("kelisim.api"), name)
    raise AttributeError(f"module 'kelisim' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)
