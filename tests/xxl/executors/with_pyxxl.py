"""Arguments: the admin's URL, the app, the port and the token."""

import asyncio
import sys

from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

admin, app, port, token = sys.argv[1:]
config = ExecutorConfig(
    xxl_admin_baseurl=f"{admin}/api/",
    executor_app_name=app,
    executor_listen_host="127.0.0.1",
    executor_listen_port=int(port),
    access_token=token,
)
runner = PyxxlRunner(config)


@runner.register(name="echo")
async def echo():
    run = g.xxl_run_data
    return f"{run.executorParams} {run.broadcastIndex}/{run.broadcastTotal}"


@runner.register(name="fail")
async def fail():
    g.logger.info("about to fail")
    raise ValueError("out of stock")


@runner.register(name="nap")
async def nap():
    g.logger.info("napping")
    await asyncio.sleep(int(g.xxl_run_data.executorParams) / 1000)
    return f"slept {g.xxl_run_data.executorParams}"


@runner.register(name="tally")
async def tally():
    return {"rows": 3}


runner.run_executor()
