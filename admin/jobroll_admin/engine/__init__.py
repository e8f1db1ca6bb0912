"""The process that plans, claims and sends runs, and does the chores. Every node has one."""
