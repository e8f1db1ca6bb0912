"""For a user's tests, with no admin and no server: run a handler, and capture what is enqueued."""

from jobroll_executor.testing.running import Outcome, run_handler
from jobroll_executor.testing.tasks import CapturedCall, CapturedTasks, capture_tasks

__all__ = ["CapturedCall", "CapturedTasks", "Outcome", "capture_tasks", "run_handler"]
