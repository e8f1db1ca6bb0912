"""The HTTP API behind XXL-JOB's console, and its job OpenAPI, which people's scripts call."""
