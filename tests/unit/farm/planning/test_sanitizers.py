import pytest

from tests.harness.catalogs import plan_of
from tffarm.errors import InvalidInputError

OP = {"op.cc": ""}


def library(*srcs, **fields):
    return {"libraries": [{"name": "op", "srcs": list(srcs or OP), **fields}]}


@pytest.mark.parametrize(
    ("flags", "runtimes"),
    [
        ("-fsanitize=address,leak", ["asan"]),
        ("-fsanitize=bounds -fsanitize=address", ["asan", "ubsan"]),
        ("-fsanitize=address,undefined -fno-sanitize=address,vptr", ["ubsan"]),
        ("-fsanitize=thread -fno-sanitize=all", []),
        ("-fsanitize=undefined -fsanitize-trap=all", []),
    ],
)
def test_a_library_links_the_runtimes_that_its_flags_call_for(flags, runtimes):
    (plan,) = plan_of(OP, **library(cxx_flags=[flags])).job.libraries

    assert (plan.link, bool(plan.packages)) == (runtimes, bool(runtimes))


def test_a_list_of_sanitizers_passes_through_nvcc_whole():
    flags = ["-Xcompiler -fsanitize=address,undefined,-Wall"]

    (plan,) = plan_of({"k.cu": ""}, cuda="auto", **library("k.cu", nvcc_flags=flags)).job.libraries

    assert plan.link == ["asan", "ubsan"]


@pytest.mark.parametrize(
    ("name", "platform", "cause"),
    [
        ("thread", "linux-x86_64", "all code of the process"),
        ("memory", "linux-x86_64", "all code of the process"),
        ("leak", "linux-x86_64", "never free"),
        ("cfi-icall", "linux-x86_64", "no runtime"),
        ("address", "macos-arm64", "for linux-x86_64 only"),
    ],
)
def test_a_sanitizer_that_cannot_work_is_refused_with_the_cause(name, platform, cause):
    with pytest.raises(InvalidInputError, match=cause):
        plan_of(OP, platform=platform, **library(cxx_flags=[f"-fsanitize={name}"]))
