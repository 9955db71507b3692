import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest

from tests.harness.farms import EXAMPLES, environment, serve
from tests.harness.folders import GIT, write
from tests.harness.ops import COUNT_INPUTS
from tests.harness.pythons import conda_python, tensorflow_python
from tffarm.client.load_op import load_op, running_target
from tffarm.errors import InvalidInputError
from tffarm.settings import Settings

COMPUTE = "print(tffarm.load_op('ops é').running_max([1, 3, 2]).numpy().tolist())\n"


@pytest.fixture
def sources(tmp_path):
    return shutil.copytree(EXAMPLES / "running_max", tmp_path / "ops é")


@pytest.fixture
def python(tmp_path, request):
    """Runs a program in real TensorFlow, with tffarm beside it and an empty cache of downloads."""
    folder = tmp_path / "environment"
    is_conda = getattr(request, "param", None) == "conda"
    base = conda_python() if is_conda else tensorflow_python("2.19.1")
    subprocess.run([base if is_conda else sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    sites = [str(next(base.parent.parent.glob("lib/*/site-packages"))), sysconfig.get_path("purelib")]
    adding = f"import site; [__import__('site').addsitedir(folder) for folder in {sites!r}]"
    (next(folder.glob("lib/*/site-packages")) / "both.pth").write_text(adding)

    def run(program, **settings):
        variables = environment({"tools_dir": Settings().tools_dir, **settings})
        finished = subprocess.run(
            [folder / "bin/python", "-c", f"import pathlib, sys, tffarm\n{program}"],
            env=variables | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert finished.returncode == 0, finished.stderr[-3000:]
        return finished.stdout.splitlines()

    return run


def test_sources_compute_and_then_need_no_farm_until_they_change(farm, python, sources):
    assert python(COMPUTE, url=farm.url) == ["[1, 3, 3]"]
    os.utime(sources / "running_max.cc", (1, 1))
    program = f"""{COMPUTE}
print(tffarm.load_op('ops é') is tffarm.load_op(pathlib.Path('ops é').absolute()), 'tffarm.client.http' in sys.modules)
source = pathlib.Path('ops é/running_max.cc')
for text in source.read_text().replace('std::max', 'std::min'), 'int broken = ;':
    source.write_text(text)
    try:
        tffarm.load_op('ops é', client=tffarm.Client({farm.url!r}))
    except tffarm.FarmError as error:
        print(type(error).__name__, repr(str(error)))
"""
    computed, cached, edited, broken = python(program, url="not-a-farm")
    assert (computed, cached) == ("[1, 3, 3]", "True False")
    assert "already has another build of RunningMax" in edited
    assert broken.startswith("OpBuildError")
    assert "running_max.cc:1:14: error: expected expression" in broken


def test_a_kept_result_serves_while_the_farm_is_down_but_not_after_an_upgrade_of_tffarm(farm, python, sources):
    program = f"""
tffarm.load_op('ops é', client=tffarm.Client({farm.url!r}))
{COMPUTE}
from dataclasses import replace
from tffarm.model.kinds import KINDS
KINDS['op'] = replace(KINDS['op'], revision=KINDS['op'].revision + 1)
try:
    tffarm.load_op('ops é')
except tffarm.FarmError as error:
    print(error)
"""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        computed, upgraded = python(program, url=f"http://127.0.0.1:{closed.getsockname()[1]}")

    assert (computed, upgraded.startswith("No answer from a farm")) == ("[1, 3, 3]", True)


@pytest.mark.slow
def test_a_farm_that_no_longer_gives_the_kept_build_is_asked_for_its_own(farm, python, sources, tmp_path):
    """To a client, an upgraded farm is one where the same request does not lead to the same build."""
    with serve(tmp_path / "idle", "--no-worker") as idle, serve(tmp_path / "upgraded") as upgraded:
        program = f"""
import warnings
for url in {[farm.url, idle.url, upgraded.url, upgraded.url]}:
    with warnings.catch_warnings(record=True) as caught:
        tffarm.load_op('ops é', client=tffarm.Client(url))
    print([str(warning.message)[:32] for warning in caught if 'tffarm:' in str(warning.message)])
"""
        assert python(program) == ["[]", "['tffarm: loading an earlier build']", "[]", "[]"]
        assert [build.state for build in upgraded.client.builds().builds] == ["succeeded"]


def test_two_libraries_with_one_op_make_neither_a_module_nor_a_wheel(farm, python, sources):
    (sources / "twin.cc").write_text((sources / "running_max.cc").read_text().replace("std::max", "std::min"))
    libraries = [{"name": name, "srcs": [f"{name}.cc"]} for name in ("running_max", "twin")]
    program = f"try: tffarm.load_op('ops é', libraries={libraries})\nexcept tffarm.FarmError as error: print(error)"
    refusal = "cannot share one Python module.*RunningMax"

    assert re.search(refusal, python(program, url=farm.url)[0])
    with pytest.raises(InvalidInputError, match=refusal):
        farm.client.wheels([farm.client.build({"tensorflow": "2.19.1", "libraries": libraries}, sources)])


def test_a_library_may_add_a_kernel_to_a_built_in_op(farm, python, sources):
    (sources / "running_max.cc").write_text("""
#include "tensorflow/core/framework/op_kernel.h"
using namespace tensorflow;
struct Same : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* context) override { context->set_output(0, context->input(0)); }
};
REGISTER_KERNEL_BUILDER(Name("Neg").Device(DEVICE_CPU).Priority(1), Same);
""")
    program = "tffarm.load_op('ops é')\nimport tensorflow\nprint(tensorflow.negative(2.0).numpy())"

    assert python(program, url=farm.url) == ["2.0"]


def test_a_builds_warnings_are_shown_each_time_it_is_loaded(farm, python, sources):
    (sources / "tffarm.toml").write_text('[[libraries]]\nname = "op"\nsrcs = ["*.cc"]\ncxx_flags = ["-std=c++11"]')
    program = """
import warnings
for _ in range(2):
    with warnings.catch_warnings(record=True) as caught:
        tffarm.load_op('ops é')
    print([str(warning.message).split(': ')[1] for warning in caught if 'tffarm:' in str(warning.message)])
"""
    assert python(program, url=farm.url) == ["['flag-overridden']"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("python", ["conda"], indirect=True)
def test_conda_forges_tensorflow_gets_an_op_of_its_own_and_refuses_pips(farm, python, sources):
    (sources / "running_max.cc").write_text(COUNT_INPUTS)
    program = """
try:
    tffarm.load_op('ops é', distribution='tensorflow-cpu')
except tffarm.FarmError as error:
    print(error, 'running_max.so' in open('/proc/self/maps').read(), sep='\\n')
print(tffarm.load_op('ops é').count_inputs(1.0, 2.0).numpy())
"""
    error, is_loaded, count = python(program, url=farm.url)

    assert ("is another build, with another ABI" in error, is_loaded, count) == (True, "False", "2")


@pytest.mark.slow
def test_with_no_farm_named_one_is_started_and_several_libraries_make_one_module(python, sources, tmp_path):
    (sources / "twin.cc").write_text((sources / "running_max.cc").read_text().replace("RunningMax", "Twin"))
    libraries = [{"name": name, "srcs": [f"{name}.cc"]} for name in ("running_max", "twin")]
    program = f"ops = tffarm.load_op('ops é', libraries={libraries})\nprint(ops.__all__, ops.twin([2, 1]).numpy())"
    assert python(program, data_dir=tmp_path / "data") == ["['RunningMax', 'Twin', 'running_max', 'twin'] [2 2]"]


@pytest.mark.parametrize(
    ("has_cuda", "capabilities", "expected"),
    [
        (True, [(9, 0), (8, 6), (9, 0)], {"cuda": "auto", "gpu_architectures": ["sm_86", "sm_90"]}),
        (True, [], {"cuda": None}),
        (False, [(9, 0)], {"cuda": None}),
    ],
)
def test_cuda_is_asked_for_only_for_the_gpus_that_tensorflow_can_use(has_cuda, capabilities, expected):
    tensorflow = SimpleNamespace(
        __version__="2.19.1",
        test=SimpleNamespace(is_built_with_cuda=lambda: has_cuda),
        config=SimpleNamespace(
            list_physical_devices=lambda kind: capabilities,
            experimental=SimpleNamespace(get_device_details=lambda gpu: {"compute_capability": gpu}),
        ),
    )
    assert running_target(tensorflow) == {"tensorflow": "2.19.1", "platform": "linux-x86_64", **expected}


def test_a_python_without_tensorflow_is_told_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InvalidInputError, match="found none"):
        load_op(EXAMPLES / "running_max")


@pytest.mark.slow
def test_an_op_in_a_folder_is_loaded_from_a_git_address_with_its_sibling(python, sources, farm):
    project = '[[libraries]]\nname = "lib/core"\nsrcs = ["core.c"]\n'
    project += '[[libraries]]\nname = "pkg/ops/_op"\nsrcs = ["running_max.cc", "user.c"]\nlink = ["core"]\n'
    files = {"tffarm.toml": project, "core.c": "int core;", "user.c": "extern int core; int* user = &core;"}
    write(sources, files, f"git init -q && git add -A && {GIT} commit -qm first")

    assert python(COMPUTE.replace("'ops é'", repr(f"git+file://{sources}")), url=farm.url) == ["[1, 3, 3]"]
