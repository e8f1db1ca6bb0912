"""Calling a user's function: its arguments, its output and its result. No network here."""
