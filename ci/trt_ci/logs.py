"""The logs of bot and runner: one JSON object a line, with secrets taken out."""

import json
import logging
import re
from collections.abc import Iterable
from datetime import datetime, timezone

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_SECRET_SHAPES = (
    r"gh[a-z]_[\w.-]+",
    r"eyJ[\w-]+\.[\w-]+\.[\w-]+",
    r"trtbot_[0-9a-f]{64}",
    r"(?<=/reports/)[0-9a-f]{32}",
    r"(?<=://)[^/\s@]*:[^/\s@]+(?=@)",
)


class JsonFormatter(logging.Formatter):
    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__()
        self._secret = re.compile("|".join([*map(re.escape, secrets), *_SECRET_SHAPES]))

    def format(self, record: logging.LogRecord) -> str:
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            extra["exception"] = self.formatException(record.exc_info)
        fields = {"message": record.getMessage(), **extra}
        return json.dumps(
            {
                "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(
                    "T", "milliseconds"
                ),
                "level": record.levelname.lower(),
                "logger": record.name,
                **{name: self._hide(value) for name, value in fields.items()},
            }
        )

    def _hide(self, value: object) -> object:
        return value if isinstance(value, int) else self._secret.sub("***", str(value))


def configure(package: str, secrets: Iterable[str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(secrets))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger(package).setLevel(logging.INFO)
