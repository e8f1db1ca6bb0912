"""Calling the admin: `link` from asyncio, `rest` from blocking code, and the `policy` of both.

`rest` sends over `transport`, and `polling` asks again until something has happened. `queue` has
the calls that tasks make, and `inputs` those that fetch the results of a run's parents.
"""
