"""Why a channel did not take a message."""

from jobroll_admin.model.channel_urls import ANSWER_SECONDS
from jobroll_admin.phrases import Phrase, _, verbatim

# A problem is stored as text. These are Jobroll's own, which `problem_phrase` can translate again.
_OWN_PROBLEMS = (
    _("It did not answer in %(n)s s.", n=ANSWER_SECONDS),
    _("An email address needs a mail server. Set smtp_url in the admin's settings."),
    _("The process that sends alerts ended before it answered."),
    _("Apprise cannot read it. For a webhook, write https:// as jsons://, or http:// as json://."),
    _("The service refused it."),
)
NO_ANSWER, NO_MAIL_SERVER, DIED, UNREADABLE, REFUSED = map(str, _OWN_PROBLEMS)


def problem_phrase(problem: str) -> Phrase:
    return next((each for each in _OWN_PROBLEMS if str(each) == problem), verbatim(problem))
