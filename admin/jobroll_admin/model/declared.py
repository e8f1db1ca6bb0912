"""A job as a worker's code declares it, and the rules for its names."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jobroll_admin.errors import Invalid
from jobroll_admin.text import clean_name

DECLARED_LIMIT = 1000
FORMER_NAMES_LIMIT = 20


class DeclaredJob(NamedTuple):
    name: str
    renamed_from: list[str]
    fields: dict[str, Any]
    """As in the REST API, without `app`. They have not been checked."""

    @property
    def names(self) -> list[str]:
        return [self.name, *self.renamed_from]


def read_declared(entries: Sequence[Mapping[str, Any]]) -> list[DeclaredJob]:
    """Each name, present or former, must belong to one job only."""
    if len(entries) > DECLARED_LIMIT:
        raise Invalid(f"A worker may declare at most {DECLARED_LIMIT:,} jobs.")
    declared = [_read(entry) for entry in entries]
    owners = {job.name: job.name for job in declared}
    if len(owners) < len(declared):
        raise Invalid("Two of the declared jobs have the same name.")
    for job in declared:
        for former in job.renamed_from:
            if (owner := owners.setdefault(former, job.name)) != job.name:
                raise Invalid(
                    f"Job {job.name!r}: renamed_from names {former!r}, "
                    f"which this code also uses for the job {owner!r}."
                )
    return declared


def _read(entry: Mapping[str, Any]) -> DeclaredJob:
    fields = dict(entry)
    name, former = fields.get("name"), fields.pop("renamed_from", None) or []
    if not isinstance(name, str):
        raise Invalid("A declared job needs a name.")
    is_names = isinstance(former, list) and all(isinstance(each, str) for each in former)
    if not is_names or len(former) > FORMER_NAMES_LIMIT:
        raise Invalid(
            f"Job {name!r}: renamed_from must be a name, or a list of up to {FORMER_NAMES_LIMIT}."
        )
    former = [clean_name(each, "renamed_from") for each in former]
    return DeclaredJob(clean_name(name, "name"), former, fields)
