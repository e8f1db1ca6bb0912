"""Calling the admin, with asyncio (`link`) or blocking (`rest`), and working in the background."""
