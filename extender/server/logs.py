"""Log lines, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

from extender.settings.server import ServerSettings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class JsonFormatter(logging.Formatter):
    """One object a line. What a call passes as `extra` becomes fields."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        } | {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # A name from a request must not be able to forge a line.
        return super().formatMessage(record).replace("\n", "\\n").replace("\r", "\\r")


def set_up_logging(settings: ServerSettings) -> None:
    handler = logging.StreamHandler()
    as_json = settings.log_format == "json"
    handler.setFormatter(
        JsonFormatter() if as_json else TextFormatter("%(asctime)s %(levelname)s %(message)s")
    )
    # Libraries stay at warnings, since their debug lines can hold headers, and so tokens.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("extender").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
