import pytest

from tests.harness.catalogs import plan_of
from tffarm.errors import InvalidInputError

FILES = {
    "op.cc": "int i;",
    "pyproject.toml": """\
[project]
name = "My.Pkg"
dependencies = ["numpy"]
optional-dependencies = { test = ["pytest"], Dev_All = ["my-pkg[test]", "ruff"], git = ["a @ file:///a"] }
""",
    "ci/dev.txt": "\ufeff# tools\r\n-r base.txt\r\n\r\nscipy==1.11 \\\r\n  --hash=sha256:00  # pinned\r\n-e .\r\n",
    "ci/base.txt": "six\n-r dev.txt\n",
    "ci/bad.txt": "--index-url=mirror\n",
}


def requirements(*entries, files=FILES):
    return list(plan_of(files, test_command="pytest", test_requires=list(entries)).test.spec.requirements)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (".", ["numpy"]),
        (".[test]", ["numpy", "pytest"]),
        ("my_pkg[dev-all]", ["numpy", "pytest", "ruff"]),
        ("-r ./ci/dev.txt", ["numpy", "scipy==1.11", "six"]),
    ],
)
def test_the_project_s_own_lists_are_read_and_its_name_is_never_looked_up(entry, expected):
    assert requirements(entry) == expected


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (".[docs]", "the extra docs, which pyproject.toml does not have"),
        (".[git]", "In pyproject.toml, a has an address"),
        ("-r gone.txt", "gone.txt, which is not among the sources"),
        ("-r ci/bad.txt", "In ci/bad.txt, '--index-url=mirror' is no requirement"),
    ],
)
def test_a_list_that_cannot_be_read_is_refused_with_the_cause(entry, cause):
    with pytest.raises(InvalidInputError, match=cause):
        requirements(entry)


def test_the_extras_of_a_setup_py_are_not_known():
    with pytest.raises(InvalidInputError, match="List those that the tests need"):
        requirements(".[test]", files={"op.cc": "int i;", "setup.py": ""})
