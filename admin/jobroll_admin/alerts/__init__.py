"""Telling people what went wrong, and when it is right again.

The collector and the watcher put news in the outbox, in the transaction that consumes it. The
notifier leases a channel, has an envoy send what is waiting, and only then marks it told. So a
crash loses nothing, and at worst repeats the message that was in flight.
"""
