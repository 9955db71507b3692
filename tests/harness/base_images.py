"""Substitutes for the official python, postgres and redis images: the real programs, from conda-forge."""

import io
import tarfile
from pathlib import Path
from tempfile import TemporaryFile

import docker

from tests.harness.pythons import programs
from tests.harness.servers import POSTGRESQL, REDIS
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned

# What the official image does with the two variables that the compose file sets.
_START_POSTGRES = """#!/bin/sh
set -e
export PGDATA=/var/lib/postgresql/data
if [ ! -f $PGDATA/PG_VERSION ]; then
  echo "$POSTGRES_PASSWORD" > /tmp/password
  initdb --no-sync --encoding=UTF8 --username="$POSTGRES_USER" --pwfile=/tmp/password
  echo "host all all all scram-sha-256" >> $PGDATA/pg_hba.conf
  echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
fi
exec postgres -c 'listen_addresses=*'
"""
_POSTGRES_USER = 999


def python_image():
    return _image("python", programs("python 3.11.*", "pip"))


def postgres_image():
    changes = [f"USER {_POSTGRES_USER}", 'CMD ["/start"]']
    return _image("postgres", programs(POSTGRESQL), changes)


def redis_image():
    return _image("redis", programs(REDIS))


def _image(name, prefix, changes=()):
    """Build a base image. It is kept between runs, so that the layers built on it are too."""
    engine, repository = docker.from_env(timeout=600), f"tffarm-test-{name}"
    if not engine.images.list(f"{repository}:{prefix.name}"):
        with TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                _add_system(tar)
                tar.add(prefix, filter=_needed)
            archive.seek(0)
            changes = [f"ENV PATH={prefix}/bin:/bin", *changes]
            engine.api.import_image_from_data(archive, repository, prefix.name, changes=changes)
    return f"{repository}:{prefix.name}"


def _add_system(tar):
    settings = Settings()
    root = install_packages(pinned("cpu/root"), settings.conda_channel, Tools(settings.tools_dir), print)
    tar.add(root / "x86_64-conda-linux-gnu/sysroot/lib64", "lib64")
    # These programs find their libraries in ../lib. Wheels expect the C++ runtime among the system's.
    tar.add(root / "bin", "bin")
    tar.add(root / "lib", "lib")
    for library in ("libstdc++.so.6", "libgcc_s.so.1"):
        _add(tar, f"lib64/{library}", type=tarfile.SYMTYPE, linkname=f"../lib/{library}")
    _add(tar, "bin/sh", type=tarfile.SYMTYPE, linkname="bash")
    _add(tar, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
    _add(tar, "var/lib/postgresql/data", type=tarfile.DIRTYPE, mode=0o700, uid=_POSTGRES_USER)
    _add(tar, "etc/passwd", f"root:x:0:0::/root:/bin/sh\npostgres:x:{_POSTGRES_USER}:0::/tmp:/bin/sh\n")
    _add(tar, "start", _START_POSTGRES, mode=0o755)


def _add(tar, name, text="", **attributes):
    member = tarfile.TarInfo(name)
    member.size = len(text)
    for attribute, value in attributes.items():
        setattr(member, attribute, value)
    tar.addfile(member, io.BytesIO(text.encode()))


def _needed(member):
    return None if Path(member.name).name in ("include", "man", "doc", "terminfo") else member
