"""The admin's own log, on standard error."""

import logging

from jobroll_admin.config import Settings


def configure_logging(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("jobroll_admin").setLevel(logging.INFO)
