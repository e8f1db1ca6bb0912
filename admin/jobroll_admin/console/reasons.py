"""Why a run waits or did not finish, in the viewer's language.

The engine stores each reason as one English sentence, which the API, the CLI and alerts share.
The common ones are recognised here by their wording, and any other is shown as it is.
"""

import re
from functools import cache

from flask_babel import gettext

from jobroll_admin.model.records import Run

# In these states the message is the handler's own, unless the run is being stopped.
HANDLERS_WORD = ("running", "succeeded", "failed")
# An executor can report a long message, and matching one would be slow.
LONGEST = 1000


def _(sentence: str) -> str:
    """Marks a sentence for the catalogues without translating it yet."""
    return sentence


# The first that fits is used. A `reason` is itself one of these.
SENTENCES = (
    _("Waiting for an earlier run to end."),
    _("Waiting for the run that it replaces to stop."),
    _("Waiting to retry run %(run)s."),
    _("Waiting: %(reason)s."),
    _("Waiting to be sent again: %(reason)s."),
    _("An earlier run had not ended, and the job's overlap policy is skip."),
    _("A newer fire replaced it before it started."),
    _("%(n)s scheduled fires were already waiting."),
    _("%(n)s fires were already waiting."),
    _("Its parents succeeded, but the job is paused."),
    _("The job was paused before this run started."),
    _("The job was deleted before this run started."),
    _("Not needed: the result of run %(run)s arrived after all."),
    _("It waited %(n)s s, but %(reason)s."),
    _(
        "It was more than %(n)s s late when the scheduler got to this job, and its misfire "
        "policy is %(policy)s."
    ),
    _(
        "%(count)s due times from %(first)s to %(last)s were more than %(n)s s late when the "
        "scheduler got to this job, and its misfire policy is %(policy)s."
    ),
    _("%(address)s restarted while it had this run."),
    _("%(address)s vanished while it had this run."),
    _("%(address)s vanished while it had this run. Its last heartbeat was at %(time)s."),
    _("%(address)s has not answered since %(time)s."),
    _("%(address)s says that it does not have this run, and sent no result."),
    _("%(reason)s It had not started."),
    _("Killed by %(name)s."),
    _("Replaced by a newer fire."),
    _("Timed out after %(n)s s."),
    _("the app %(app)s has no executors"),
    _("every executor of %(app)s is drained"),
    _("every executor is full"),
    _("no executor can be reached (%(cause)s)"),
    _("no executor of %(app)s was started with scripts=True"),
    _("no executor of %(app)s has the handler %(handler)s; they have %(handlers)s"),
)


def message_of(run: Run) -> str:
    if (run.state in HANDLERS_WORD and not run.stopping) or len(run.message) > LONGEST:
        return run.message
    return _translate(run.message)


def _translate(text: str) -> str:
    for sentence in SENTENCES:
        if match := _pattern(sentence).fullmatch(text):
            values = match.groupdict()
            if "reason" in values:
                values["reason"] = _translate(values["reason"])
            return str(gettext(sentence, **values))
    return text


@cache
def _pattern(sentence: str) -> re.Pattern[str]:
    # Each value ends where the next words first appear, so nothing is tried twice.
    opening, *rest = re.split(r"%\((\w+)\)s", sentence)
    values = [
        f"(?P<{name}>.+?){re.escape(words)}"
        for name, words in zip(rest[::2], rest[1::2], strict=True)
    ]
    return re.compile(
        re.escape(opening) + "".join(f"(?>{v})" for v in values[:-1]) + "".join(values[-1:])
    )
