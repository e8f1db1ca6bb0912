"""Lengths of time in milliseconds, the unit of every stored time."""

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
