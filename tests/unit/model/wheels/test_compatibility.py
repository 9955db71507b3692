import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import Requirements
from tffarm.model.wheels.compatibility import exclusions, platform_tags, python_specifier, specifier
from tffarm.model.wheels.job import Variant
from tffarm.platforms import Platform

RELEASED = [
    Version(version)
    for version in "1.15.4 1.15.5 2.0.0 2.1.0 2.15.0 2.15.0.post1 2.15.1 2.16.1 2.16.2 2.19.0 2.19.1 2.20.0".split()  # noqa: SIM905
]


@pytest.mark.parametrize(
    ("platform", "needs", "tags"),
    [
        ("linux-x86_64", [{"glibc": "2.2.5", "glibcxx": "3.4.19"}], "manylinux2014_x86_64 manylinux_2_17_x86_64"),
        ("linux-x86_64", [{"glibc": "2.14", "glibcxx": "3.4.21"}], "manylinux_2_24_x86_64"),
        ("linux-x86_64", [{"cxxabi": "1.3.13"}], "manylinux_2_34_x86_64"),
        ("linux-aarch64", [{"glibc": "2.17"}, {"glibc": "2.28"}], "manylinux_2_28_aarch64"),
        ("macos-arm64", [{"macos": "12.0"}], "macosx_12_0_arm64"),
        ("macos-arm64", [{"macos": "12.3"}], "macosx_13_0_arm64"),
        ("macos-x86_64", [{"macos": "10.9"}, {"macos": "10.15"}], "macosx_10_15_x86_64"),
    ],
)
def test_tags_name_the_oldest_system_that_loads_every_library(platform, needs, tags):
    assert platform_tags(Platform(platform), [Requirements(**need) for need in needs]) == tags.split()


def test_a_libstdcxx_beyond_every_manylinux_is_refused():
    with pytest.raises(InvalidInputError, match=r"GLIBCXX_3\.4\.99"):
        platform_tags(Platform.LINUX_X86_64, [Requirements(glibcxx="3.4.99")])


@settings(derandomize=True, deadline=None)
@given(st.sets(st.sampled_from(RELEASED), min_size=1))
def test_the_requirement_accepts_exactly_the_releases_held(held):
    assert set(SpecifierSet(specifier(held, RELEASED)).filter(RELEASED)) == held


@pytest.mark.parametrize(
    "fitting",
    [
        {"1.14.0": ["3.5", "3.6"]},
        {"1.14.0": ["3.6", "3.8"]},
        {"1.13.2": ["3.6"], "1.14.0": ["3.6", "3.7"]},
        {"1.14.0": ["3.5", "3.6"], "1.15.5": None},
    ],
)
@pytest.mark.parametrize("python", ["3.6", "3.7", "3.8", "3.10"])
def test_a_release_is_accepted_only_on_the_pythons_that_its_libraries_fit(fitting, python):
    variants = [Variant(tensorflow=v, cuda=None, files={}, load=[], pythons=pythons) for v, pythons in fitting.items()]
    accepted = set(fitting) if f"{python}.1" in SpecifierSet(python_specifier(variants)) else set()
    for requirement in (Requirement(f"tensorflow{exclusion}") for exclusion in exclusions(variants)):
        if requirement.marker.evaluate({"python_version": python}):
            accepted = set(requirement.specifier.filter(accepted))

    assert accepted == {release for release, pythons in fitting.items() if python in (pythons or [python])}
