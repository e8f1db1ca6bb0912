"""One running admin: a supervisor, and under it a web process and an engine process."""
