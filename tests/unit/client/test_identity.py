from pathlib import Path

import pytest

from tffarm.client.identity import farm_folder, farm_identity


@pytest.mark.parametrize(
    ("name", "value", "is_relative"),
    [
        ("TFFARM_TOOLS_DIR", "tools", True),
        ("TFFARM_TOOLS_DIR", "/tools", False),
        ("TFFARM_DATABASE_URL", "sqlite+pysqlite:///a.db", True),
        ("TFFARM_DATABASE_URL", "sqlite:////a.db", False),
        ("TFFARM_CONDA_CHANNEL", "./channel", True),
        ("TFFARM_BAZEL_TENSORFLOW_SOURCE", "https://mirror.example/{version}.tar", False),
        ("PGSSLROOTCERT", "root.crt", True),
        ("PYTHONPATH", "/opt/x:src", True),
        ("AWS_PROFILE", "dev", False),
        ("no_proxy", ".corp.example,localhost", False),
    ],
)
def test_a_setting_changes_the_identity_and_only_a_relative_one_ties_it_to_a_folder(
    monkeypatch, tmp_path, name, value, is_relative
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {})
    before = farm_identity()
    monkeypatch.setenv(name, value)

    assert farm_identity() != before
    assert farm_folder() == (tmp_path if is_relative else Path("/"))


def test_what_a_farm_does_not_read_keeps_the_identity(monkeypatch, tmp_path):
    monkeypatch.setattr("os.environ", {})
    before = farm_identity()
    monkeypatch.setenv("TFFARM_TOKEN", "secret")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.chdir(tmp_path)

    assert farm_identity() == before
