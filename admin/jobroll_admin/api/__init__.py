"""The REST API, and the calls that only our own executors make."""
