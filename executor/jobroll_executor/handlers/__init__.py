"""Calling a user's function. Nothing here talks to the admin.

`handler` is the function with its options. `call` calls it, with `arguments` before and `results`
after; `decorators` finds the arguments that a decorator supplies. `execution` stops a call on
demand, and `loop` is where async handlers run. `capture` copies output into a `runlog`, after
`masking` has applied the application's log filters. `monitoring` tells the worker's own log, Sentry
and OpenTelemetry.
"""
