"""Runs in processes of their own, for `process=True`, commands and scripts.

    worker ── supervisor ── fork server ── run monitor ── the run, leading its own process group

The fork server is forked when the executor starts, so a run inherits the application as it stood
then, and none of the locks or connections that the worker's threads have taken since. For the
same reason the worker cannot replace a fork server that was killed, so the supervisor, an idle
copy from the same moment, does. A run monitor watches one run. It ends the run's process group
when the worker closes their socket, which also happens when the worker dies. The run and then its
monitor write JSON lines to that socket.

`parent` runs in the worker, `child` in the run, and `fork_server` in the three between them.
`inherited` undoes the side effects of the fork, and `signals` those on a handler's own children.
"""
