import pytest

from tests.harness.trees import tree_of
from tffarm.model.expectations import expected_op_libraries, extension_suffix, find_expectations
from tffarm.platforms import Platform


def paths(files):
    with tree_of(files) as tree:
        return [one.path for one in find_expectations(tree)]


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("load_op_library(os.path.join(os.path.dirname(__file__), 'a.so'))", "pkg/ops/a.so"),
        ("HERE = os.path.dirname(os.path.abspath(__file__))\nload(HERE + '/../lib/a.so')", "pkg/lib/a.so"),
        ("load(os.path.join(os.path.split(__file__)[0], 'a.so'))", "pkg/ops/a.so"),
        ("load(str(Path(__file__).resolve().parent / 'cc' / 'a.so'))", "pkg/ops/cc/a.so"),
        ("load(Path(__file__).parents[2].joinpath('build', 'a.so'))", "build/a.so"),
        ("load(Path(__file__).with_name('a.so'))", "pkg/ops/a.so"),
        ("here: Path = Path(__file__).parent\nload(f'{here}/a.so')", "pkg/ops/a.so"),
        ("load(resource_loader.get_path_to_datafile('a.so'))", "pkg/ops/a.so"),
        ("load(pkg_resources.resource_filename(__name__, 'a.so'))", "pkg/ops/a.so"),
        ("NAME = 'a.so'\nload(os.path.join(os.path.dirname(__file__), NAME))", "pkg/ops/a.so"),
        ("load('pkg/a.so')", "pkg/a.so"),
    ],
)
def test_the_usual_ways_to_spell_a_path_are_read(code, path):
    assert paths({"pkg/ops/a.py": code}) == [path]


@pytest.mark.parametrize(
    "suffix", ["sysconfig.get_config_var('EXT_SUFFIX')", "machinery.EXTENSION_SUFFIXES[0]", "get_ext_suffix()"]
)
def test_a_name_may_end_as_an_extension_module_s_does(suffix):
    code = f"END = {suffix}\nload(os.path.join(os.path.dirname(__file__), '_a' + END))"
    with tree_of({"pkg/a.py": code}) as tree:
        (found,) = find_expectations(tree, extension_suffix("3.7", Platform.LINUX_X86_64))

    assert found.path == "pkg/_a.cpython-37m-x86_64-linux-gnu.so"


def test_a_bare_name_may_mean_the_file_s_folder_or_the_top():
    assert paths({"pkg/a.py": "load('./a.so')"}) == ["a.so", "pkg/a.so"]


@pytest.mark.parametrize(
    "code",
    [
        "load('/usr/lib/a.so')",
        "load(os.path.dirname(__file__) + '/../../../a.so')",
        "ctypes.CDLL('libtensorflow_framework.so')",
        "a = b + '.so'\nb = a",
        "load('a.so'",
        "x = " + "(" * 500 + "'a.so'" + ")" * 500,
    ],
)
def test_what_names_no_path_in_the_tree_expects_nothing(code):
    assert paths({"pkg/a.py": code}) == []


def test_the_op_libraries_are_those_that_are_loaded_as_ops_outside_the_tests():
    files = {
        "pkg/a.py": "tf.load_op_library('a.so')",
        "pkg/b.py": "ctypes.CDLL('b.so')",
        "tests/test_c.py": "tf.load_op_library('c.so')",
    }
    with tree_of(files) as tree:
        assert [one.path for one in expected_op_libraries(tree)] == ["pkg/a.so"]
