from tests.harness.tool_entries import add, let_time_pass
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned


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
