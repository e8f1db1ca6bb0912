"""Telling people what went wrong, and when it is right again.

The collector and the watcher put events in the outbox, in the transaction that consumes them. The
notifier leases a channel, has the Apprise client send what is waiting, and only then marks it as
sent. So a crash loses nothing, and at worst repeats the message that was in flight.
"""
