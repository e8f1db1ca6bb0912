"""An executor in each of four pre-forked web workers: `gunicorn flask_app:app`.

Each takes a free port of its own, and the admin sends each fire to one of them.
"""

workers = 4
preload_app = True
# Both are above the executor's grace, or gunicorn would kill a worker that is finishing a run.
timeout = graceful_timeout = 40


def post_worker_init(worker: object) -> None:
    from flask_app import executor

    executor.start()


def worker_exit(server: object, worker: object) -> None:
    from flask_app import executor

    executor.stop()
