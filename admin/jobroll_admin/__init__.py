"""The admin: registry, scheduler, REST API and console."""
