from tests.harness.tool_entries import add, let_time_pass
from tffarm.disk.tools import Tools


def names(root):
    return sorted(entry.name for entry in root.glob("v1/kind/[!.]*"))


def test_a_new_entry_evicts_the_least_recently_used(tmp_path):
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
