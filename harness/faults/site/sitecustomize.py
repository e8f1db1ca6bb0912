"""Prepares each process of a node under test. Python runs this when it is on PYTHONPATH."""

import importlib
import json
import os
import sys
import threading
import time

for path, value in json.loads(os.environ["FAULT_CONSTANTS"]).items():
    module, _, name = path.rpartition(".")
    assert hasattr(importlib.import_module(module), name), path
    setattr(sys.modules[module], name, value)

# Only the web and engine processes use the database, and SQLAlchemy is slow to import.
if "--multiprocessing-fork" in sys.orig_argv:
    importlib.import_module("planned_failures")

if "FAKETIME" in os.environ:
    # Under libfaketime 0.9.10, the call that time.sleep makes fails with EINVAL.
    time.sleep = threading.Event().wait
