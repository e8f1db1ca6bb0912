from contextlib import ExitStack

import pytest

from harness.faults.cluster import Cluster


@pytest.fixture
def make_cluster(server, tmp_path):
    """`make_cluster("postgres", nodes=2).start()`. A test that fails shows every process's log."""
    with ExitStack() as stack:

        def make(kind="sqlite", **options):
            shared = None if kind == "sqlite" else server(kind)
            return stack.enter_context(Cluster(tmp_path, shared, **options))

        yield make
    for log in sorted(tmp_path.glob("*.log")):
        print(f"--- {log.name}\n{log.read_text(errors='replace')[-5000:]}")
