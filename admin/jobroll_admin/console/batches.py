"""Actions on more runs than one request has time for.

Each request does a part. While more is left, it answers with a page that says how far it has got,
and whose form sends itself unless there are refusals to read.
"""

from collections.abc import Callable, Mapping

from flask import flash, redirect, render_template, request
from flask.typing import ResponseReturnValue
from flask_babel import format_number, gettext, ngettext

from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import Invalid, Refusal
from jobroll_admin.phrases import _
from jobroll_admin.services.jobs.queries import Job
from jobroll_admin.text import LARGEST_INTEGER

# Messages travel in the session's cookie, which is small.
REFUSALS_SHOWN = 3


def finish_or_continue(
    job: Job,
    back: str,
    describe: Callable[[int], str],
    count: int,
    rest: Mapping[str, int] | None,
    refused: Mapping[int, Refusal] | None = None,
) -> ResponseReturnValue:
    """`count` is what this request did, and `rest` has the inputs of the next, if one is needed."""
    done = posted_number("done", 0) + count
    flash_refusals(refused or {})
    if rest is None:
        flash(describe(done))
        return redirect(back, 303)
    return render_template(
        "batches.html",
        job=job,
        back=back,
        done=describe(done),
        inputs={**rest, "done": done},
        is_paused=bool(refused),
    )


def cancelled_runs(count: int) -> str:
    n = format_number(count)
    return str(ngettext("Cancelled %(n)s run.", "Cancelled %(n)s runs.", count, n=n))


def queued_reruns(count: int) -> str:
    n = format_number(count)
    return str(ngettext("Queued %(n)s rerun.", "Queued %(n)s reruns.", count, n=n))


def flash_refusals(refused: Mapping[int, Refusal]) -> None:
    for refusal in list(refused.values())[:REFUSALS_SHOWN]:
        flash(word_refusal(refusal), "error")
    if (more := len(refused) - REFUSALS_SHOWN) > 0:
        flash(gettext("%(n)s more were refused.", n=more), "error")


def posted_number(name: str, default: int) -> int:
    value = request.form.get(name, default, type=int)
    if not 0 <= value <= LARGEST_INTEGER:
        raise Invalid(_("This form is damaged. Open it again."))
    return value
