import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.farms import serve
from tests.harness.quick_builds import running

TOKEN = "schemathesis"


@pytest.mark.slow
def test_no_request_gets_a_5xx(database_url, tmp_path):
    settings = {"admin_token": TOKEN, "token": TOKEN, "database_url": database_url}
    with serve(tmp_path, **settings) as farm:
        build = farm.client.build(running())
    # With no worker, nothing that it submits is built. The routes that wait for a build would then wait for ever.
    with serve(tmp_path, "--no-worker", **settings) as farm:
        (tmp_path / "schemathesis.toml").write_text(f"""
            [parameters]
            "query.wait" = 0
            "query.follow" = false

            [[operations]]
            include-path-regex = "/artifacts/|/log|/pin"
            parameters = {{ "path.build_id" = "{build.id}" }}
        """)
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{farm.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", "not_a_server_error", "--seed", "7"]
        command += ["--max-examples", "50", "--phases", "coverage,fuzzing", "--generation-database", "none"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1200)
    print(run.stdout[-6000:])
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
