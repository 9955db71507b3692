from pathlib import Path

import pytest

from tests.harness.catalogs import link_check
from tffarm.model.expectations import find_expectations
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline
from tffarm_worker.context.build import OutputFile
from tffarm_worker.project.placement import place_in_tree, without_shadows


def loading(*names):
    return "".join(f'tf.load_op_library(os.path.join(os.path.dirname(__file__), "{name}"))\n' for name in names)


def placed(files, *names):
    tree = SourceTree(TreeLimits(unpacked_bytes=10**6, files=100))
    read_inline(files, tree)
    outputs = [OutputFile(name, Path(name), link_check(name)) for name in names]
    expectations = find_expectations(tree)
    placement = without_shadows(place_in_tree(outputs, expectations), tree, expectations)
    return {path: output.name for path, output in placement.items()}


def test_libraries_lie_at_their_own_names_and_at_the_paths_that_are_most_like_them():
    assert placed({"pkg/a.py": loading("_warp_ops.so", "libblur.so")}, "blur.so", "warp.so") == {
        "blur.so": "blur.so",
        "warp.so": "warp.so",
        "pkg/libblur.so": "blur.so",
        "pkg/_warp_ops.so": "warp.so",
    }


def test_the_one_library_that_is_left_takes_the_one_path_that_is_left():
    assert placed({"pkg/a.py": loading("_native.so")}, "ops.so")["pkg/_native.so"] == "ops.so"


def test_no_library_is_guessed_where_several_could_be_meant():
    assert placed({"pkg/a.py": loading("_native.so")}, "a.so", "b.so").keys() == {"a.so", "b.so"}


@pytest.mark.parametrize(("script", "library"), [("warp.py", "warp.so"), ("a.py", "random.so")])
def test_a_spare_copy_does_not_hide_a_python_module(script, library):
    assert placed({script: loading("_native.so")}, library) == {"_native.so": library}


def test_a_library_that_has_no_other_place_stays_beside_a_module_of_its_name():
    assert placed({"warp.py": loading("warp.so")}, "warp.so") == placed({"warp.py": ""}, "warp.so") != {}
