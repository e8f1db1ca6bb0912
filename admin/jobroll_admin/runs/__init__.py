"""Fires and runs in the database: how they begin, how they wait, and every change of state."""
