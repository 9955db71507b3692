import pytest

from tffarm_worker.bazel.module_file import Dependency, ModuleFile
from tffarm_worker.bazel.modules import Modules
from tffarm_worker.bazel.registries import Registries
from tffarm_worker.bazel.tensorflow_stub import tensorflow_stub

IMPLICIT = [
    Dependency("rules_cc", "2"),
    Dependency("protobuf", "2"),
    Dependency("bazel_features", "2", is_minimum=True),
]
LOCAL = 'bazel_dep(name = "a")\nlocal_path_override(module_name = "a", path = "a")'


def dep(name, version):
    return f'bazel_dep(name = "{name}", version = "{version}")\n'


def test_removing_a_repository_keeps_the_rest_and_its_line_numbers():
    text = 'find(\n    name = "x",\n)\nuse_repo(e, "x", "y", z = "x")\ne.tag(name = "x")\nbazel_dep(name = "y")'
    assert ModuleFile(text).without(["x"]).split("\n") == [
        *("", "", ""),
        *("use_repo(e, 'y', z='x')", 'e.tag(name = "x")', 'bazel_dep(name = "y")'),
    ]


def test_removing_a_repository_keeps_the_statements_on_its_line():
    assert ModuleFile('f(name = "é"); f(name = "x"); g()').without(["x"]) == 'f(name = "é"); None; g()'


@pytest.mark.parametrize("text", ["bazel_dep(", "\0", "(" * 10_000, "x = " + "-" * 100_000 + "1"], ids=range(4))
def test_a_damaged_file_is_left_for_bazel_to_report(text):
    assert (ModuleFile(text).dependencies, ModuleFile(text).without(["x"])) == ([], text)


@pytest.mark.parametrize(
    ("files", "are_all_local"),
    [
        ({"MODULE.bazel": ""}, True),
        ({"MODULE.bazel": LOCAL, "a/MODULE.bazel": 'bazel_dep(name = "b", dev_dependency = True)'}, True),
        ({"MODULE.bazel": LOCAL, "a/MODULE.bazel": dep("b", "1")}, False),
        ({"MODULE.bazel": 'include("//d:x.MODULE.bazel")', "d/x.MODULE.bazel": dep("b", "1")}, False),
        ({"MODULE.bazel": '[bazel_dep(name = name) for name in ["b"]]'}, False),
        ({"MODULE.bazel": LOCAL.replace('path = "a"', 'path = "../a"')}, False),
    ],
)
def test_modules_are_local_only_if_none_may_need_a_registry(tree_of, files, are_all_local):
    assert Modules(tree_of(files), IMPLICIT, {}, is_read=True).are_all_local == are_all_local


@pytest.mark.parametrize(
    ("root", "published", "stubs", "versions"),
    [
        ("", {}, ["protobuf", "rules_cc"], {}),
        (dep("protobuf", "1"), {}, ["rules_cc"], {}),
        (dep("rules_cc", "2"), {"rules_cc/2": ""}, ["protobuf"], {}),
        (dep("rules_cc", "99"), {"rules_cc/2": ""}, ["protobuf"], {}),
        (
            dep("rules_cc", "1"),
            {"rules_cc/1": dep("bazel_features", "1") + dep("bazel_skylib", "1"), "bazel_features/1": ""},
            ["bazel_skylib", "protobuf"],
            {"bazel_features": "1", "rules_cc": "1"},
        ),
        (
            'V = "1"\nbazel_dep(name = "rules_cc")\nsingle_version_override(module_name = "rules_cc", version = V)',
            {"rules_cc/1": ""},
            ["protobuf"],
            {},
        ),
    ],
)
def test_a_stub_replaces_only_a_module_of_which_no_registry_has_a_version(tree_of, root, published, stubs, versions):
    tree = tree_of({"MODULE.bazel": root} | {f"r/modules/{key}/MODULE.bazel": text for key, text in published.items()})
    registries = Registries(["file://%workspace%/r"], tree, pytest.fail)
    substitutes = Modules(tree, IMPLICIT, {}, is_read=True).substitutes(registries)
    assert (substitutes.stubs, substitutes.versions) == (stubs, versions)


def test_only_what_no_target_loads_of_tensorflows_source_is_stubbed(tree_of):
    shared = 'load("@org_tensorflow//tensorflow:tensorflow.bzl", "tf_copts")\n'
    files = {
        "WORKSPACE": f'{shared}load("//deps:all.bzl", "all")',
        "deps/all.bzl": 'load(\n    "@org_tensorflow//tensorflow:workspace2.bzl",\n    second = "workspace",\n)',
        "BUILD": shared,
    }
    assert tensorflow_stub(tree_of(files), "WORKSPACE") == {
        "org_tensorflow/tensorflow/workspace2.bzl": "def workspace(*args, **kwargs):\n    pass\n"
    }


@pytest.mark.parametrize("label", ["//:defs.bzl", ":defs.bzl", "defs.bzl", "@own_name//:defs.bzl"])
def test_a_macro_that_targets_get_through_a_file_of_the_workspaces_is_not_stubbed(tree_of, label):
    files = {
        "WORKSPACE": 'load("//:defs.bzl", "deps")',
        "BUILD": f'load("{label}", "op")',
        "defs.bzl": 'load("@org_tensorflow//tensorflow:tensorflow.bzl", "tf_custom_op_library")',
    }
    assert tensorflow_stub(tree_of(files), "WORKSPACE") == {}
