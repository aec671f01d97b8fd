"""Why a request is turned down, other than for bad input, which is a `ScenarioError`."""

from http import HTTPStatus

from starlette.responses import JSONResponse


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def problem(status: int, message: str, key: str = "") -> JSONResponse:
    return JSONResponse(described(message, key), status)


def described(message: str, key: str) -> dict[str, str]:
    """The one form of every error."""
    # A message may quote half of a surrogate pair, which UTF-8 cannot carry.
    detail, key = (text.encode(errors="replace").decode() for text in (message, key))
    return {"detail": detail, "key": key}
