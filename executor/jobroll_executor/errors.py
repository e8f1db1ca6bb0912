"""The root of Jobroll's exceptions."""


class JobrollError(Exception):
    """Something went wrong for a reason that the message gives in a user's terms."""
