"""Jobs as files."""

from collections.abc import Sequence
from typing import Any

from jobroll_admin.errors import Invalid
from jobroll_admin.jobs.spec import JobSpec, parse_spec


def parse_specs(entries: Sequence[Any]) -> list[JobSpec]:
    """An error says which of them it is about."""
    specs = []
    for number, fields in enumerate(entries, 1):
        if not isinstance(fields, dict):
            raise Invalid(f"Job {number} must be a set of fields, such as app, name and handler.")
        try:
            specs.append(parse_spec(fields))
        except Invalid as error:
            name = f" ({name[:80]})" if isinstance(name := fields.get("name"), str) else ""
            raise Invalid(f"Job {number}{name}: {error}") from None
    return specs
