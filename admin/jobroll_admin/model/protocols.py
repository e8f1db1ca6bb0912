"""The ways in which executors take work, and what the admin can count on in each."""

from typing import NamedTuple

from jobroll_executor.wire import PULL_SCHEME


class Protocol(NamedTuple):
    pulls: bool
    """It fetches its runs, and cannot be called."""
    ignores_repeats: bool
    """A run that may not have arrived is safe to send again."""
    lists_runs: bool
    """Its heartbeats say which runs it has. Otherwise it must be asked, a job at a time."""
    stops_by_run: bool
    """It stops one run and reports it as stopped. Otherwise it stops whatever its job is doing."""
    sends_logs: bool
    """Otherwise it keeps them, and the admin asks for them."""
    acknowledge_ms: int
    """How long after a claim the admin acts on hearing nothing."""


PUSH = Protocol(
    pulls=False,
    ignores_repeats=True,
    lists_runs=True,
    stops_by_run=True,
    sends_logs=True,
    acknowledge_ms=1000,
)
# A pull executor whose long poll is turned away asks again each second.
PULL = PUSH._replace(pulls=True, acknowledge_ms=2000)
# Nothing can be sent again, so there is no need to act before the sender has surely given up.
XXL_JOB = Protocol(
    pulls=False,
    ignores_repeats=False,
    lists_runs=False,
    stops_by_run=False,
    sends_logs=False,
    acknowledge_ms=8000,
)


def protocol_of(address: str | None, boot: str | None) -> Protocol:
    """Only Jobroll's own executors register with a boot id."""
    if boot is None:
        return XXL_JOB
    return PULL if address and address.startswith(PULL_SCHEME) else PUSH
