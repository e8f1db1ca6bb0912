"""Deciding which runs start now, and on which executors."""
