"""Prometheus metrics. All are read from the database, so any node answers for the cluster."""
