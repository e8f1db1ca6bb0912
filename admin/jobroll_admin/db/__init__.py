"""Connections, the schema, and the few things that each database does its own way."""
