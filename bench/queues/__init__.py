"""The same empty task on each queue that Jobroll is compared with."""
