import os
import time

from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned


def add(tools, name, size=100, evictable=True):
    return tools.ensure(f"kind/{name}", lambda f: (f / "file").write_bytes(bytes(size)), print, evictable=evictable)


def let_time_pass(root):
    """Backdate the entries by an hour, and each by a second more than the one after it."""
    for age, entry in enumerate(sorted(root.glob("v1/*/*"), reverse=True)):
        os.utime(entry, (time.time() - 3600 - age,) * 2)


def names(root):
    return sorted(entry.name for entry in root.glob("v1/kind/[!.]*"))


def test_a_new_entry_evicts_those_used_longest_ago(tmp_path):
    for name in "abc":
        add(Tools(tmp_path), name)
    add(Tools(tmp_path), "a-kept", evictable=False)
    let_time_pass(tmp_path)
    add(Tools(tmp_path), "a")
    add(Tools(tmp_path, 300), "d")
    assert names(tmp_path) == ["a", "a-kept", "c", "d"]
    assert (add(Tools(tmp_path), "b") / "file").exists()


def test_what_a_long_build_keeps_outlasts_the_limit(tmp_path):
    long_build = Tools(tmp_path)
    add(long_build, "a")
    add(Tools(tmp_path), "b")
    let_time_pass(tmp_path)
    long_build.touch_used()
    add(Tools(tmp_path, 0), "c")
    assert names(tmp_path) == ["a", "c"]


def test_evicted_packages_leave_the_disk_and_can_be_installed_again(tmp_path):
    def install():
        return install_packages(pinned("cpu/bubblewrap"), Settings().conda_channel, Tools(tmp_path), print)

    install()
    let_time_pass(tmp_path)
    add(Tools(tmp_path), "within the limit")
    assert len(list(tmp_path.rglob("bin/bwrap"))) == 2
    add(Tools(tmp_path, 0), "past the limit")
    assert list(tmp_path.rglob("bin/bwrap")) == []
    assert (install() / "bin/bwrap").exists()
