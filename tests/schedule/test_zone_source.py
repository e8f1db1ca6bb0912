"""Zone rules come from the tzdata package, whatever the operating system has."""

import copy
import os
import pickle
import subprocess
import sys
from datetime import datetime
from importlib.resources import files

from jobroll_executor.zones import load_zone

HOURS_IN_TOKYO = """
from datetime import datetime
from zoneinfo import ZoneInfo

from jobroll_admin.model.zones import find_zone
from jobroll_executor.zones import load_zone

for zone in ZoneInfo("Asia/Tokyo"), find_zone("asia/tokyo"), load_zone("Asia/Tokyo"):
    print(datetime.fromtimestamp(0, zone).hour)
"""


def test_the_systems_zone_files_move_only_the_host_applications_times(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Tokyo").write_bytes(files("tzdata").joinpath("zoneinfo/UTC").read_bytes())
    env = os.environ | {"PYTHONTZPATH": str(tmp_path)}
    hours = subprocess.check_output([sys.executable, "-c", HOURS_IN_TOKYO], env=env, text=True)
    assert hours.split() == ["0", "9", "9"]


def test_vancouver_stays_on_summer_time_from_2026():
    assert f"{datetime(2027, 1, 15, tzinfo=load_zone('America/Vancouver')):%z}" == "-0700"


def test_a_time_can_be_copied_and_sent_to_another_process():
    moment = datetime(2030, 1, 1, tzinfo=load_zone("Europe/Berlin"))
    assert pickle.loads(pickle.dumps(moment)).tzinfo is moment.tzinfo
    assert copy.deepcopy(moment).tzinfo is moment.tzinfo
