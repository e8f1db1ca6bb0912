"""Calling the admin, from asyncio or from blocking code."""
