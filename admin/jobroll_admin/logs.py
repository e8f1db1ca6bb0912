"""The admin's own log, on standard error."""

import logging
import sys
import threading

from jobroll_admin.config import Settings

log = logging.getLogger(__name__)


def configure_logging(settings: Settings) -> None:
    """Call it in each process, after Granian has set up its own logging."""
    handler = logging.StreamHandler()
    handler.setFormatter(_json() if settings.log_format == "json" else _text())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("jobroll_admin").setLevel(logging.INFO)
    granian = logging.getLogger("_granian")
    granian.handlers.clear()
    granian.propagate = True
    # These would otherwise go straight to standard error, in a form of their own.
    logging.captureWarnings(True)
    sys.excepthook = lambda _kind, error, _traceback: _report_crash(error)
    threading.excepthook = lambda crash: _report_crash(crash.exc_value)


def _text() -> logging.Formatter:
    return logging.Formatter("%(asctime)s %(levelname)s %(message)s")


def _json() -> logging.Formatter:
    from pythonjsonlogger.json import JsonFormatter

    return JsonFormatter(
        ["levelname", "name", "process", "message"],
        rename_fields={"levelname": "level", "name": "logger", "exc_info": "exception"},
        timestamp="time",
    )


def _report_crash(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        log.critical("The thread %s crashed.", threading.current_thread().name, exc_info=error)
