import pytest

from tffarm.errors import InvalidInputError
from tffarm_worker.bazel.outputs import by_artifact_name, workspace_paths

BIN = "/work/bazel/base/execroot/_main/bazel-out/k8-opt/bin"


def named(*paths):
    return by_artifact_name(("//:target", f"{BIN}/{path}") for path in paths)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a/x.so", "a/x.so", "b/y.so"], ["x.so", "y.so"]),
        (["a/x.so", "b/c/x.so", "x.so", "b/y.so"], ["a/x.so", "b/c/x.so", "x.so", "y.so"]),
        (["a/x.so", "b/x.so", "tools/a"], ["a/x.so", "b/x.so", "tools/a"]),
        (["a/x.so", "b/x.so", "tools/a", "cli/tools"], ["a/x.so", "b/x.so", "tools/a", "cli/tools"]),
        (["x.so", "external/m~/x.so"], ["x.so", "external/m+/x.so"]),
    ],
)
def test_only_outputs_that_clash_are_named_by_their_paths(paths, names):
    assert list(named(*paths)) == names


def test_one_path_in_two_configurations_is_refused():
    with pytest.raises(InvalidInputError, match=r"//:a and //:b both make x\.so"):
        by_artifact_name([("//:a", f"{BIN}/x.so"), ("//:b", f"{BIN.replace('opt', 'dbg')}/x.so")])


def test_each_output_of_the_workspace_itself_has_its_path_in_the_tree():
    paths = workspace_paths(named("a/x.so", "b/x.so", "b/y.so", "external/m/z.so"))
    assert paths == {"a/x.so": "a/x.so", "b/x.so": "b/x.so", "y.so": "b/y.so"}
