"""What the routes share: their arguments, and how a file is sent."""

from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request, Response

from kelisim.web.messages import MOST_ID, MOST_NAME_LENGTH
from kelisim.web.service import Service
from kelisim.web.uploads import safe_name

_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".gz": "application/gzip",
    ".html": "text/html",
    ".json": "application/json",
    ".yaml": "application/yaml",
    ".zip": "application/zip",
}
TAKES_A_FILE = {
    "requestBody": {
        "description": "The file itself.",
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
"""A route that has this as its `openapi_extra` gets a larger body, which need not be JSON."""


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _content(request: Request) -> bytes:
    return await request.body()


Served = Annotated[Service, Depends(_service)]
Content = Annotated[bytes, Depends(_content)]
Id = Annotated[int, Path(ge=1, le=MOST_ID)]
Filename = Annotated[
    str, Query(min_length=1, max_length=MOST_NAME_LENGTH, description="Its ending counts.")
]


def gives_files(*endings: str) -> dict[str, Any]:
    """The arguments of a route whose response is a `download`."""
    content: dict[str, Any] = {_MEDIA_TYPES[ending]: {} for ending in endings}
    return {"response_class": Response, "responses": {200: {"content": content}}}


def download(content: bytes, name: str, ending: str) -> Response:
    return Response(
        content,
        media_type=_MEDIA_TYPES[ending[ending.rindex(".") :]],
        headers={"Content-Disposition": f'attachment; filename="{safe_name(name)}{ending}"'},
    )
