import os
import subprocess

import pytest

from tests.harness.prefixes import moved_prefix
from tests.harness.pythons import programs


@pytest.fixture(scope="package")
def prefix(farm, tmp_path_factory):
    """libtensorflow 2.19.1, installed in one folder and then moved to another."""
    with moved_prefix(farm, "2.19.1", tmp_path_factory.mktemp("native")) as moved:
        yield moved


@pytest.fixture
def shell(prefix, tmp_path):
    """Runs a command line with a C and C++ compiler and these other programs, and no LD_LIBRARY_PATH."""

    def run(command, *specs, cwd=tmp_path, **variables):
        prefixes = [programs(*wanted) for wanted in (specs, ("gcc 13.*", "gxx 13.*", "make", "pkg-config")) if wanted]
        environment = {
            "PATH": os.pathsep.join([*(str(folder / "bin") for folder in prefixes), os.defpath]),
            "HOME": str(tmp_path),
            "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
            **{name: str(value) for name, value in variables.items()},
        }
        finished = subprocess.run(
            command, shell=True, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
        )
        assert finished.returncode == 0, (finished.stdout + finished.stderr)[-4000:]
        return finished.stdout.strip().rpartition("\n")[2]

    return run


@pytest.fixture
def run_with_bazel(prefix, shell, tmp_path):
    """Builds and runs a C program, with the prefix as a repository."""

    def built_in(*rules):
        return "".join(f"def {rule}(**fields):\n    native.{rule}(**fields)\n" for rule in rules)

    def run(source):
        files = {
            "WORKSPACE": f'local_repository(name = "libtensorflow", path = "{prefix}")',
            "BUILD": 'cc_binary(name = "main", srcs = ["main.c"], deps = ["@libtensorflow//:tensorflow"])',
            "main.c": source,
            # Bazel would download these two. In Bazel 6 their rules are the built-in ones.
            "rules/WORKSPACE": "",
            "rules/cc/BUILD": "",
            "rules/cc/defs.bzl": built_in("cc_library", "cc_toolchain", "cc_toolchain_suite"),
            "rules/java/BUILD": "",
            "rules/java/defs.bzl": built_in("java_import", "java_runtime"),
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        specs = ("bazel 6.5.0", "openjdk 11.*")
        # Bazel takes its installation for damaged unless the files' times lie years ahead.
        for path in (programs(*specs) / "share/bazel/install").rglob("*"):
            os.utime(path, (2**32, 2**32), follow_symlinks=False)
        overrides = " ".join(f"--override_repository=rules_{name}={tmp_path}/rules" for name in ("cc", "java"))
        command = f"bazel --batch build {overrides} --spawn_strategy=local //:main && bazel-bin/main"
        return shell(command, *specs, JAVA_HOME=programs(*specs) / "lib/jvm")

    return run
