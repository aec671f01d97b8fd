"""The only files that a scenario may name here.

An upload has a relative path made from its content. A worker finds it at that path in a folder of
its own, so it is read exactly as the command line would read it.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kelisim.errors import ScenarioError, echo
from kelisim.web.drafts import value_at
from kelisim.web.store import Store

_PATH = re.compile(r"uploads/[0-9a-f]{16}/\w[\w.-]{0,79}", re.ASCII)


def safe_name(name: str) -> str:
    """A file name that every system takes, with the same ending."""
    return re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[-80:].strip(".-") or "file"


def keep(store: Store, name: str, content: bytes) -> str:
    """Store a file, and give its path."""
    digest = hashlib.sha256(content).hexdigest()[:16]
    path = f"uploads/{digest}/{safe_name(name.rpartition('/')[2])}"
    store.add_upload(path, content)
    return path


def mentioned(store: Store, document: Any) -> list[str]:
    """The paths of the uploads that appear anywhere in it."""
    return sorted(filter(store.has_upload, set(_PATH.findall(json.dumps(document)))))


def refuse_other_files(store: Store, given: Mapping[str, Any], keys: Iterable[str]) -> None:
    """`keys` are those of `given` that name a file."""
    for key in keys:
        if not store.has_upload(path := value_at(given, key)):
            raise ScenarioError(
                f"{echo(path)} is not an uploaded file, and the server reads no others. "
                "Upload it, and give the path that it gets.",
                key,
            )
