"""Users, their sessions and API tokens, and signing in."""
