"""What a job is, when it is due, and how it is edited."""
