"""How a Flask view reaches the services."""

from flask import current_app

from jobroll_admin.context import Context
from jobroll_admin.intake import Intake
from jobroll_admin.services.runs.log_reader import LogReader


def intake() -> Intake:
    found: Intake = current_app.extensions["jobroll"]
    return found


def context() -> Context:
    return intake().ctx


def log_reader() -> LogReader:
    found: LogReader = current_app.extensions["jobroll.logs"]
    return found
