"""Why a run waits or ended as it did, as a code with arguments.

The code is what is stored. Each edge words it, in its reader's language and time zone.
"""

from typing import Any

from msgspec import Struct, json

from jobroll_admin.phrases import Phrase, verbatim


def _(sentence: str) -> str:
    """Marks a sentence for the console's translation catalogues."""
    return sentence


# An argument named `cause` is another reason, and one whose name ends in `_at` is a time.
SENTENCES = {
    # Why a run is waiting.
    "waiting": _("Waiting: %(cause)s."),
    "waiting_for_turn": _("Waiting for its turn at a free slot."),
    "waiting_for_earlier_run": _("Waiting for an earlier run to end."),
    "waiting_for_replaced_run": _("Waiting for the run that it replaces to stop."),
    "waiting_to_retry": _("Waiting to retry run %(run)s."),
    "waiting_after_snooze": _("Waiting to try again, as run %(run)s asked."),
    "held": _("Waiting: the job is held."),
    "waiting_to_resend": _("Waiting to be sent again: %(cause)s."),
    "unconfirmed": _("Delivery is unconfirmed: %(cause)s."),
    # Why it was skipped or missed.
    "overlap_skip": _("An earlier run had not ended, and the job's overlap policy is skip."),
    "replaced_before_start": _("A newer fire replaced it before it started."),
    "too_many_scheduled": _("%(n)s scheduled fires were already waiting."),
    "expired": _("It had not started when it expired, at %(expires_at)s."),
    "snoozed": _("It asked to be tried again at %(due_at)s. %(message)s"),
    "child_paused": _("Its parents succeeded, but the job is paused."),
    "child_left_code": _("Its parents succeeded, but the job is no longer in the code."),
    "job_paused": _("The job was paused before this run started."),
    "job_deleted": _("The job was deleted before this run started."),
    "retry_not_needed": _("Not needed: the result of run %(run)s arrived after all."),
    "grace_ended": _("It waited %(n)s s, but %(cause)s."),
    "misfire": _(
        "It was more than %(n)s s late when the scheduler got to this job, and its misfire "
        "policy is %(policy)s."
    ),
    "misfires": _(
        "%(count)s due times from %(first_at)s to %(last_at)s were more than %(n)s s late when "
        "the scheduler got to this job, and its misfire policy is %(policy)s."
    ),
    "restored": _(
        "The database was restored from a backup. Its due times from %(first_at)s to %(last_at)s "
        "(%(count)s) came after the backup, and may already have run."
    ),
    "restored_waiting": _(
        "It was waiting in a backup that was restored, and may already have run."
    ),
    # Why it was stopped or failed.
    "killed": _("Killed by %(name)s."),
    "replaced": _("Replaced by a newer fire."),
    "timed_out": _("Timed out after %(n)s s."),
    "timed_out_with_message": _("Timed out after %(n)s s. Its executor said: %(message)s"),
    "stopped_before_start": _("%(cause)s It had not started."),
    "refused": _("%(address)s refused it: %(message)s"),
    # What became of a map's list.
    "no_items": _("Its list was empty."),
    "not_a_list": _("It has nothing to map over: its parent did not return a list."),
    "items_not_kept": _("It has nothing to map over: its parent's result was not kept."),
    "too_many_items": _("Its list has %(count)s items, over the limit of %(n)s."),
    "list_too_large": _("Its list is over the limit of %(n)s characters of JSON."),
    "item_too_large": _("Item %(index)s of its list is over the limit of %(n)s characters."),
    # Why it is lost.
    "executor_restarted": _("%(address)s restarted while it had this run."),
    "executor_vanished": _("%(address)s vanished while it had this run."),
    "executor_expired": _(
        "%(address)s vanished while it had this run. Its last heartbeat was at %(seen_at)s."
    ),
    "executor_silent": _("%(address)s has not answered since %(since_at)s."),
    "executor_forgot": _("%(address)s says that it does not have this run, and sent no result."),
    "abandoned": _("%(name)s gave it up, because it did not stop."),
    # Causes: why no executor can take it.
    "no_executors": _("the app %(app)s has no executors"),
    "all_drained": _("every executor of %(app)s is drained"),
    "no_scripts": _("no executor of %(app)s was started with scripts=True"),
    "no_handlers": _("no executor of %(app)s has any handler"),
    "no_handler": _("no executor of %(app)s has the handler %(handler)s; they have %(handlers)s"),
    "no_target": _("%(address)s is not an executor that takes this job"),
    "none_reachable": _("no executor can be reached (%(cause)s)"),
    "all_full": _("every executor is full"),
    "all_busy": _("every executor is busy with this job"),
    "job_concurrency": _("the job is at its limit of %(n)s at once"),
    "job_rate": _("the job is at its rate of %(rate)s"),
    "pool_concurrency": _("the pool %(pool)s is at its limit of %(n)s at once"),
    "pool_rate": _("the pool %(pool)s is at its rate of %(rate)s"),
    "dispatch_failed": _("the admin cannot dispatch this job, and its log has the cause"),
    # Causes: what became of sending it.
    "unreachable": _("%(address)s cannot be reached: %(cause)s"),
    "no_answer": _("%(address)s did not answer in %(n)s s"),
    "hung_up": _("%(address)s broke off without a proper answer"),
    "bad_answer": _("%(address)s gave an answer that makes no sense"),
    "other_executor": _("%(address)s is no longer the executor that registered there"),
    "wrong_token": _(
        "%(address)s does not have the token of the app %(app)s, which an administrator finds on "
        "that app's page"
    ),
    "unhealthy": _("%(address)s failed its health check"),
    "too_slow": _("%(address)s is too slow"),
    "full": _("%(address)s is full"),
    "declined": _("%(address)s is full or leaving"),
    "busy_with_job": _("%(address)s is still running this job"),
    "busy_with_handler": _("%(address)s runs a handler only once at a time"),
    "returned": _("%(address)s handed it back"),
    "left": _("%(address)s left without taking it"),
    "not_acknowledged": _("%(address)s did not acknowledge it in time"),
    "not_fetched": _("%(address)s did not come for it"),
    "fetched": _("%(address)s has only just fetched it"),
    "database_failed": _("the database failed"),
    # Causes: why no connection was made.
    "connection_refused": _("connection refused"),
    "connection_reset": _("it hung up at once"),
    "connect_timeout": _("it does not accept connections"),
    "no_route": _("there is no route to its host"),
    "unknown_host": _("its host name cannot be resolved"),
    "bad_certificate": _("its certificate is not trusted (%(error)s)"),
    "network_error": _("network error (%(error)s)"),
    "metadata_address": _("%(ip)s is a link-local or cloud metadata address"),
    "not_one_host": _("%(ip)s does not name one host"),
    "outside_networks": _("%(ip)s is outside executor_networks"),
}


class Reason(Struct, frozen=True, array_like=True):
    code: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return str(self.phrase)

    @property
    def phrase(self) -> Phrase:
        """A code that only a newer node knows is shown as it is."""

        def argument(name: str, value: Any) -> Any:
            if name == "cause":
                return (value if isinstance(value, Reason) else Reason(*value)).phrase
            return value if name in ("n", "count") or name.endswith("_at") else str(value)

        if self.code not in SENTENCES:
            return verbatim(self.code)
        arguments = {name: argument(name, value) for name, value in self.arguments.items()}
        return Phrase(SENTENCES[self.code], arguments)

    def dump(self) -> str:
        return json.encode(self).decode()


def because(code: str, **arguments: Any) -> Reason:
    assert code in SENTENCES, code
    return Reason(code, arguments)


load_reason = json.Decoder(Reason).decode
