import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "jobroll_admin": ROOT / "admin/jobroll_admin",
    "jobroll_executor": ROOT / "executor/jobroll_executor",
    "jobroll_migrations": ROOT / "migrations",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "jobroll"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "jobroll-d*")
    shutil.copytree(ROOT, copy, ignore=litter)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        ".",
    ]
    subprocess.run(build, cwd=copy, check=True)
    with zipfile.ZipFile(next(copy.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_every_package(wheel):
    expected = {
        f"{package}/{path.relative_to(folder)}"
        for package, folder in PACKAGES.items()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected


def test_the_plain_install_needs_neither_flask_nor_sqlalchemy(wheel):
    [metadata] = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    lines = wheel.read(metadata).decode().lower().splitlines()
    plain = " ".join(
        line for line in lines if line.startswith("requires-dist") and "extra" not in line
    )
    assert "msgspec" in plain
    assert "flask" not in plain
    assert "sqlalchemy" not in plain


def test_without_the_admin_extra_the_command_prints_the_install_line():
    without = (
        "import sys; sys.modules['flask'] = None; from jobroll_executor.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", without, "admin"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("pip install '.[admin]'\n")
