"""Commands that need the admin installed. Each imports it only when run."""
