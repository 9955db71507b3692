"""Installing each wheel on its own, and joining several by links."""

from dataclasses import replace

import pytest

from tests.harness.indexes import installable_wheel
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.toolchain import wheels
from tffarm_worker.toolchain.wheel_links import wheel_links

SITE = wheels.site_packages("3.9")


@pytest.fixture
def install(tmp_path):
    def install(name, files):
        file = tmp_path / f"{name}-1-py3-none-any.whl"
        file.write_bytes(installable_wheel(name, files))
        return wheels.install_wheel(file, tmp_path / "tools" / name, "3.9")

    return install


def links(*installed):
    """Return the wheel that each link leads to, leaving out metadata."""
    return {
        name.removeprefix(f"{SITE}/"): next(one.prefix.parent.name for one in installed if one.prefix in path.parents)
        for name, path in wheel_links(installed, SITE).items()
        if not name.endswith(".dist-info")
    }


def test_a_package_is_one_link_unless_wheels_share_it_or_could(install):
    first = install("a", {"a/__init__.py": "", "a/b/c.py": "", "nvidia/__init__.py": "", "nvidia/blas/x": ""})
    second = install("b", {"nvidia/__init__.py": "", "nvidia/fft/x": "", "google/protobuf/x.py": "", "b.pth": ""})

    assert links(first, second) == {
        "a": "a",
        "nvidia/blas": "a",
        "nvidia/__init__.py": "b",
        "nvidia/fft": "b",
        "google/protobuf": "b",
        "b.pth": "b",
    }


def test_scripts_and_data_go_where_pip_puts_them(install):
    entry_points = "[console_scripts]\nrun = a:main\n"
    installed = install("a", {"a-1.dist-info/entry_points.txt": entry_points, "a-1.data/data/share/a/x": ""})

    assert links(installed) == {"bin/run": "a", "share/a/x": "a"}
    assert (installed.prefix / "bin/run").read_bytes().startswith(wheels.SHEBANG)


def test_the_folders_of_libraries_are_real_only_if_another_wheel_has_what_they_search(install):
    installed = install("tf", {"tf/__init__.py": "", "tf/python/ops.so": "", "tf/include/a.h": ""})
    searching = replace(installed, manifest=installed.manifest.model_copy(update={"neighbours": ["nvidia", "tf"]}))
    nvidia = install("blas", {"nvidia/__init__.py": ""})

    assert list(links(searching)) == ["tf"]
    assert set(links(searching, nvidia)) == {"tf/__init__.py", "tf/python/ops.so", "tf/include", "nvidia"}


@pytest.mark.parametrize(
    "files",
    [
        {"../../../../../escaped.py": ""},
        {"a-1.data/data/../../escaped.py": ""},
        {"a-1.dist-info/entry_points.txt": "[console_scripts]\n../../../escaped.py = a:main\n"},
        {"a-1.dist-info/entry_points.txt": "[console_scripts]\nrun = not an entry point\n"},
        {"a-1.dist-info/entry_points.txt": "\n" * (2 << 20)},
        {"a-1.dist-info/WHEEL": "Wheel-Version: 9.0"},
        {"a-1.data": ""},
        {"a": "", "a/b.py": ""},
        {"a/" * 100 + "b.py": ""},
        {"large": "0" * (5 << 20)},
    ],
    ids=lambda files: next(iter(files))[:30],
)
def test_a_malformed_wheel_is_refused_by_name_and_writes_nothing_elsewhere(install, tmp_path, monkeypatch, files):
    monkeypatch.setattr(wheels, "_MAX_BYTES", 4 << 20)

    with pytest.raises(BuildFailedError, match=r"a-1-py3-none-any\.whl cannot be installed: \S"):
        install("a", files)

    assert list(tmp_path.rglob("escaped.py")) == []
