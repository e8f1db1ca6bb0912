"""Calling the admin: `link` from asyncio, `rest` from blocking code, and the `policy` of both."""
