"""The published op projects of projects.toml, each downloaded once."""

import os
import shutil
import tomllib
from pathlib import Path

from pypi_simple import PyPISimple

from tests.harness.cache import CACHE
from tffarm.disk.backports import tarfile

PROJECTS = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())


def project_sources(name):
    """Return the folder of a project's sources. Write nothing into it."""
    project = PROJECTS[name]

    def fetch(folder):
        with PyPISimple() as index:
            index.s.verify = os.environ.get("SSL_CERT_FILE") or True
            file = next(f for f in index.get_project_page(project["package"]).packages if f.filename == project["file"])
            assert file.digests["sha256"] == project["sha256"]
            index.download_package(file, folder / file.filename)
        if file.filename.endswith(".whl"):
            shutil.unpack_archive(folder / file.filename, folder, "zip")
        else:
            with tarfile.open(folder / file.filename) as archive:
                archive.extractall(folder, filter="data")

    return CACHE.ensure(f"projects/{name}", fetch, print) / project["folder"]
