import shlex
from dataclasses import replace

import pytest

from tests.harness.driver_configs import CUDA

# It keeps its arguments, one on each line, and a copy of the response file among them.
_RECORDER = """#!/bin/sh
printf '%s\\n' "$@" > "$0.arguments"
for word; do case $word in @*|-Xcompiler=@*) cp "${word#*@}" "$0.response"; esac; done
"""


class Recorders:
    """Scripts in place of clang and nvcc, and a configuration that names them."""

    def __init__(self, folder):
        self._folder = folder
        for name in ("clang", "nvcc"):
            (folder / name).write_text(_RECORDER)
            (folder / name).chmod(0o755)
        clang, cuda = replace(CUDA.clang, program=str(folder / "clang")), replace(CUDA.cuda, programs=str(folder))
        self.config = replace(CUDA, clang=clang, cuda=cuda)

    def arguments(self, program):
        return (self._folder / f"{program}.arguments").read_text().splitlines()

    def response_file(self, program):
        return shlex.split((self._folder / f"{program}.response").read_text())


@pytest.fixture
def recorders(tmp_path):
    return Recorders(tmp_path)
