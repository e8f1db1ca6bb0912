"""Starting a run that someone has just asked for, in the transaction that stores it.

Left to the dispatcher, it would wait for a second process and a second commit. The web process
therefore sends it, as another node might. It takes only the plain case, an idle job with a free
executor, and leaves every other run queued.
"""

from jobroll_admin.dispatch.routing import BY_USAGE, NoRoute, Router, Usage
from jobroll_admin.engine.parcels import Claim, Post, post_on_commit
from jobroll_admin.model.records import UNSPLIT, Run
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.unit_of_work import Ledger


def start_at_once(post: Post, ledger: Ledger, run: Run) -> None:
    job = ledger.jobs[run.job_id]
    # A broadcast that found nobody is still whole, even if an executor has joined since.
    if job.queued > 1 or run.shard_total == UNSPLIT:
        return
    # Only the dispatcher knows what it has sent where.
    if job.rules.route in BY_USAGE:
        return
    if job.rules.overlap != "allow" and ledger.has_open(job):
        return
    membership = ledger.ctx.mirror.current(ledger.conn)
    member = Router(membership, post.obstacles(), Usage()).route(job, run)
    if not isinstance(member, NoRoute):
        transitions.claim(ledger, run, member)
        ledger.let_sleep(job)
        post_on_commit(ledger, post, [Claim(run, member)])
