import subprocess
import sys

import schemathesis

from harness.admin import API_TOKEN

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
# Made-up addresses and alert URLs must never reach the admin, which would go on to call them.
CALLS_OUT = ["--exclude-path-regex=^/channels", "--exclude-operation-id=save_app"]


def test_the_document_is_valid_and_has_every_call(api):
    document = api.get("/openapi.json", token=None)
    schemathesis.openapi.from_dict(document).validate()
    documented = {
        each["operationId"] for path in document["paths"].values() for each in path.values()
    }
    served = {name[4:] for name in api.client.application.view_functions if name.startswith("api.")}
    assert documented == served - {"openapi"}


def test_the_running_admin_does_what_the_document_says(admin, make_stub, tmp_path):
    make_stub(admin, "billing").register()
    jobs = [{"app": "billing", "name": name, "handler": "h", "every": 3600} for name in "abc"]
    for job in admin.post("/jobs", jobs)["ids"]:
        admin.wait_for_run(*admin.post(f"/jobs/{job}/trigger")["runs"])
    # A long poll would only wait.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    options = ["--seed=1", "--max-examples=3", "--phases=fuzzing", "--no-shrink", *CALLS_OUT]
    options += [f"--checks={','.join(CHECKS)}", f"--header=Authorization: Bearer {API_TOKEN}"]
    options += ["--suppress-health-check=all", "--generation-database=none"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{admin.url}/api/v1/openapi.json"]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in admin.log
