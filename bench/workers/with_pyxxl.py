"""The same executor on pyxxl, at its default settings. Argument: "def" or "async def"."""

import os
import sys
from importlib import import_module

# By name, since it may be installed only for the interpreter that runs this file.
pyxxl = import_module("pyxxl")

executor = pyxxl.PyxxlRunner(
    pyxxl.ExecutorConfig(
        xxl_admin_baseurl=os.environ["JOBROLL_ADMIN_URL"] + "/api/",
        access_token=os.environ["JOBROLL_ACCESS_TOKEN"],
        executor_app_name=os.environ["APP"],
        executor_listen_host="127.0.0.1",
        executor_listen_port=int(os.environ["PORT"]),
    )
)


async def empty_coroutine() -> None: ...


def empty_function() -> None: ...


executor.register(name="empty")(empty_coroutine if "async def" in sys.argv else empty_function)
executor.run_executor()
