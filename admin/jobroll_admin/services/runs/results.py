"""The beginnings of results, for pages that must not load 16 MiB to show a few lines."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select

from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import result_parts, runs
from jobroll_admin.model.records import Run
from jobroll_admin.runs.values import IN_PARTS, NOT_KEPT


class Preview(NamedTuple):
    text: str | None
    """JSON, or None if the result was not kept."""
    is_cut: bool = False


def preview_results(ctx: Context, some: Collection[Run], length: int) -> dict[int, Preview]:
    """By run, for those that returned something."""
    ended = among(runs.c.id, [run.id for run in some if run.finished_at])
    # Enough to tell whether there is more, and to recognise what stands in place of a value.
    read = max(length, len(IN_PARTS), len(NOT_KEPT)) + 1
    query = select(runs.c.id, func.substr(runs.c.result, 1, read)).where(ended)
    first_part = select(func.substr(result_parts.c.text, 1, read))
    first_part = first_part.where(result_parts.c.position == 0)
    found = {}
    with ctx.db.read() as conn:
        for id, text in conn.execute(query).all():
            if text == IN_PARTS:
                text = conn.scalar(first_part.where(result_parts.c.run_id == id))
            if text == NOT_KEPT:
                found[id] = Preview(None)
            elif text and text != "null":
                found[id] = Preview(text[:length], len(text) > length)
    return found
