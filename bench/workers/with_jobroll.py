"""An executor with one empty handler. Arguments: "def" or "async def", then optionally "pull"."""

import os
import sys

from jobroll_executor import Executor

executor = Executor(os.environ["APP"], pull="pull" in sys.argv)

if "async def" in sys.argv:

    @executor.handler("empty")
    async def empty_coroutine() -> None: ...

else:

    @executor.handler("empty")
    def empty_function() -> None: ...


executor.serve()
