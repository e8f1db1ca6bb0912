"""The package that workers embed. Importing it starts no thread and opens no socket.

Public: the names below, `errors`, `client` with the `replies` it returns, `django`,
`django_tasks` and `testing`.
Shared with the admin: `wire`, `replies`, `digest` and `credentials`.
The subpackages are internal. `worker` sets out the path of a run, from arrival to result.
"""

from jobroll_executor.errors import Fail, JobrollError, NoExecutor, Retry, Snooze, TaskFailed
from jobroll_executor.executor import Executor
from jobroll_executor.registry import Registry
from jobroll_executor.replies import Change
from jobroll_executor.run import Run
from jobroll_executor.tasks import Handle, Task
from jobroll_executor.worker.declaration import Pool

__all__ = [
    "Change",
    "Executor",
    "Fail",
    "Handle",
    "JobrollError",
    "NoExecutor",
    "Pool",
    "Registry",
    "Retry",
    "Run",
    "Snooze",
    "Task",
    "TaskFailed",
]
