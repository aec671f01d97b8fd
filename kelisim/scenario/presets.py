"""Real machines, as the keys under `system` that describe them."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from kelisim.catalog import Entry, merged


class Preset(Entry):
    noun: ClassVar[str] = "preset"
    table: ClassVar[str] = "presets"

    system: dict[str, Any] = Field(
        description="Keys under `system`, which a scenario's own replace."
    )

    def under(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Figures change the preset's part; a name, a `base` or another `kind` replaces it."""
        system = dict(self.system)
        for key, value in given.items():
            own, naming = system.get(key), "kind" if key == "topology" else "base"
            if own is not None and isinstance(value, Mapping) and naming not in value:
                value = merged({naming: own} if isinstance(own, str) else own, value)
            system[key] = value
        return system
