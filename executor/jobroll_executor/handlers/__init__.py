"""Calling a user's function. Nothing here talks to the admin.

`handler` makes the call, with `arguments` before it and `results` after it. `execution` stops a
call on demand, and `loop` is where async handlers run. `capture` copies output into a `runlog`,
after `masking` has applied the application's log filters. `monitoring` tells the worker's own log,
Sentry and OpenTelemetry.
"""
