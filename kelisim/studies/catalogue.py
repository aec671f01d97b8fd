"""Looking things up: the catalogue's entries, and what a scenario's hardware comes to."""

from typing import Any

from kelisim.catalog import Catalog, Entry
from kelisim.errors import ScenarioError, unknown
from kelisim.models import counts
from kelisim.models.shape import Model
from kelisim.scenario.catalog_files import KINDS
from kelisim.scenario.scenario import Scenario

_VALUE_BYTES = 2


def listing(kind: str | None, catalog: Catalog) -> dict[str, list[dict[str, str]]]:
    """The entries of one kind, or of all."""
    chosen = list(KINDS)
    if kind is not None:
        word = kind.lower().replace("-", "_")
        chosen = [table for table in KINDS if table in (word, f"{word}s", f"{word}es")]
        if not chosen:
            raise ScenarioError(unknown("kind", kind, KINDS))
    return {
        table: [
            {"name": name, "description": KINDS[table].named(name, catalog).description}
            for name in catalog.names(KINDS[table])
        ]
        for table in chosen
    }


def find(name: str, catalog: Catalog) -> Entry:
    for kind in KINDS.values():
        if name.strip().lower() in catalog.names(kind):
            return kind.named(name, catalog)
    names = [known for kind in KINDS.values() for known in catalog.names(kind)]
    raise ScenarioError(unknown("name or file", name, names))


def describe_entry(entry: Entry) -> dict[str, Any]:
    derived = _model_counts(entry) if isinstance(entry, Model) else {}
    return {"name": entry.name, "kind": entry.noun, **derived, **entry.figures()}


def _model_counts(model: Model) -> dict[str, int]:
    return {
        "parameters": counts.parameters(model),
        "active_parameters": counts.active_parameters(model),
        "kv_bytes_per_token": model.layers * counts.kv_values_per_token(model) * _VALUE_BYTES,
    }


def describe_scenario(scenario: Scenario) -> dict[str, Any]:
    system, device = scenario.system, scenario.system.device
    return {
        **_model_counts(scenario.model),
        "devices": system.devices,
        "nodes": -(-system.devices // system.devices_per_node),
        "peak_flops": system.devices * device.peak_flops,
        "memory_capacity": system.devices * device.memory_capacity,
        "memory_bandwidth": system.devices * device.memory_bandwidth,
        "device": describe_entry(device),
        "scale_up": describe_entry(system.scale_up),
        "nic": describe_entry(system.nic),
        "scenario": scenario.to_dict(),
    }
