"""What runs behind an `Executor`. `lifecycle` starts and stops it, `service` joins its parts.

The path of one run:

1. It arrives at `server`, or `pull` fetches it. From an XXL-JOB admin it also passes `xxl.routes`.
2. `runner` accepts or declines it, consulting `seen` so that a resend never starts twice, and
   keeps it until it has ended.
3. `launcher` starts it in a thread, on an event loop, or through `processes`.
4. `handlers.call` calls the user's function, and makes a result of whatever happens.
5. `outbox` keeps that result and the log until `reporter` has delivered them, with a copy on disk
   in `spool` if that is not prompt.

Meanwhile `heartbeat` tells the admin which runs are here.
"""
