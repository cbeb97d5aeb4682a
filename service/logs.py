"""Log lines as text or as JSON, with the id of the request that they belong to."""

import json
import logging
import os
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal

LogFormat = Literal["text", "json"]

_HANDED_DOWN = "_SHADERSERVE_LOG_FORMAT"

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """Pass `extra={"fields": {...}}` to add some."""
    found: dict[str, Any] = getattr(record, "fields", {})
    return {"request_id": request_id.get(), **found} if request_id.get() else found


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return record.message + "".join(f" {name}={json.dumps(value)}" for name, value in _fields(record).items())


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        return json.dumps(line | {"exception": self.formatException(record.exc_info)} if record.exc_info else line)


def configure_logs(chosen: LogFormat | None = None) -> None:
    """A worker chooses nothing, and so follows the server that started it."""
    if chosen:
        os.environ[_HANDED_DOWN] = chosen
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if os.environ.get(_HANDED_DOWN) == "json" else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("api", "service"):
        logging.getLogger(package).setLevel(logging.INFO)
