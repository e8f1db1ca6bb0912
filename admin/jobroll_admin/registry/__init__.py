"""Which executors are alive: joins, departures, the sweep, and the feed of changes."""
