"""All that the server takes in can be stored and sent back as JSON."""

import json
from typing import Any

from kelisim.documents import MOST_LEVELS, _parse_json, check_size
from kelisim.errors import ScenarioError


def read_json(data: bytes) -> Any:
    """Under the rules for a scenario file: no key twice, and nothing nested too deep."""
    try:
        return as_json_value(_parse_json(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise ScenarioError("is not text. Send JSON in UTF-8.") from None
    except RecursionError:
        raise ScenarioError(f"is nested more than {MOST_LEVELS} levels deep.") from None


def as_json_value(document: Any) -> Any:
    check_size(document)
    try:
        return json.loads(json.dumps(document, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError):
        raise ScenarioError(
            "holds something other than text, finite numbers, lists and mappings. Remove it."
        ) from None
