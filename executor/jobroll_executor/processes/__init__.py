"""Runs in processes of their own, for `process=True` and scripts.

    worker ── spare ── template ── keeper ── the run, leading a process group of its own

The template is forked when the executor starts, so a run inherits the application as it stood
then, and none of the locks or connections that the worker's threads have taken since. For the
same reason the worker cannot replace a template that was killed, so a spare copy does. A keeper
watches one run. It ends the run's group when the worker hangs up, which also happens when the
worker dies. The run and then its keeper write JSON lines to the worker.

`parent` runs in the worker, `child` in the run, and `keeper` in the three between them.
"""
