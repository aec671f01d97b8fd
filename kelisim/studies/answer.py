"""What the answers of all studies have in common."""

from dataclasses import dataclass, fields
from typing import Any

from kelisim.run.outcome import plain


@dataclass(frozen=True)
class Answer:
    """Its figures are attributes. A field that is left out of its `repr` has no JSON form."""

    def to_dict(self) -> dict[str, Any]:
        """As plain values, as `--json` prints them."""
        return {each.name: plain(getattr(self, each.name)) for each in fields(self) if each.repr}
