"""Published ops against published releases, held against the real loader and cuobjdump."""

import re

import pytest

from tests.harness.binaries import LINUX, causes, check_in, lacking, ldd, run
from tests.harness.published import PUBLISHED, framework, published, published_wheel
from tffarm.checker import Checker, CheckRequest
from tffarm.disk.tools import Tools
from tffarm.linkcheck.check import check_binary
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import PackageSet

pytestmark = pytest.mark.slow

# That of CUDA 13 refuses the code of older toolkits.
CUOBJDUMP = (
    "linux-64/cuda-cuobjdump-12.4.127-he02047a_2.conda#2ed16c1632e72ab79374e8e6fa691cd2c1312891f22e9d4c226b70e090f1e441"
)
CHECKS = [
    pytest.param(name, check, id=f"{name} on {check['release']}")
    for name, case in PUBLISHED.items()
    for check in case["checks"]
]


@pytest.mark.parametrize(("name", "check"), CHECKS)
def test_the_verdict_and_the_causes_are_right(name, check):
    distribution, version, target = check["release"].split()
    request = CheckRequest(tensorflow=version, distribution=distribution, platform=target)
    (report,) = Checker(request, Settings()).check_path(published(name))
    assert causes(report) == check["causes"]
    assert report.verdict == ("fail" if check["causes"] else "pass")
    assert len(report.unresolved) == check.get("unresolved", 0) - check.get("cuda_symbols", 0)
    assert {symbol for finding in report.findings for symbol in finding.symbols} == {
        u.symbol for u in report.unresolved
    }


@pytest.mark.parametrize(("name", "check"), [case for case in CHECKS if "cubin" in PUBLISHED[case.values[0]]])
def test_what_is_unresolved_agrees_with_ldd(name, check, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    folder, op = framework(*check["release"].split()).package_dir, published(name)
    symbols, libraries = lacking(check_in(folder, op))
    assert (symbols, libraries) == ldd(op, folder)
    assert len(symbols) == check["unresolved"]


@pytest.mark.parametrize("name", [name for name, case in PUBLISHED.items() if "cubin" in case])
def test_gpu_code_agrees_with_cuobjdump(name):
    settings = Settings()
    packages = PackageSet(name="tests/cuobjdump", packages=(CUOBJDUMP,))
    cuobjdump = install_packages(packages, settings.conda_channel, Tools(settings.tools_dir), print) / "bin/cuobjdump"
    op = published(name)
    for library in [op, *op.parent.glob("*_op_cuda.so")]:
        entries = run(cuobjdump, "--dump-elf-symbols", "--dump-ptx", library).stdout.split("\nFatbin ")
        with_kernels = {
            (entry[:3], re.search(r"arch = sm_(\d+)", entry)[1])
            for entry in entries
            if re.search(r"STO_ENTRY|\.entry ", entry)
        }
        code = check_binary(library, LINUX).gpu_code
        assert set(code.cubin) == {f"sm_{number}" for kind, number in with_kernels if kind == "elf"}
        assert set(code.ptx) == {f"compute_{number}" for kind, number in with_kernels if kind == "ptx"}
    assert check_binary(op, LINUX).gpu_code.model_dump() == {kind: PUBLISHED[name][kind] for kind in ("cubin", "ptx")}


@pytest.mark.parametrize(
    ("name", "version", "target", "failing"),
    [
        ("addons-0.23-absl-and-cpu-tf", "2.15.1", "linux-x86_64", []),
        ("addons-0.23-macos-bundled-tf", "2.15.0", "macos-arm64", []),
        ("text-2.19-cross-version", "2.19.1", "linux-x86_64", []),
        ("text-2.19-aarch64", "2.19.1", "linux-aarch64", []),
        # These two are plug-ins for LAMMPS and for PyTorch.
        ("deepmd-siblings", "2.19.1", "linux-x86_64", ["libdeepmd_lmpplugin.so", "libdeepmd_op_pt.so"]),
    ],
)
def test_a_whole_wheel_raises_no_false_alarm_on_its_own_release(name, version, target, failing):
    reports = Checker(CheckRequest(tensorflow=version, platform=target), Settings()).check_path(published_wheel(name))
    assert len(reports) > 5
    assert [report.path.rpartition("/")[2] for report in reports if report.verdict != "pass"] == failing
