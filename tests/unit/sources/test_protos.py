from contextlib import closing

import pytest

from tffarm.errors import InvalidInputError
from tffarm.sources.protos import follow_imports
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline


def follow(files, *paths, include_dirs=()):
    with closing(SourceTree(TreeLimits(unpacked_bytes=1 << 20, files=100))) as tree:
        read_inline(files, tree)
        return follow_imports(tree, paths, include_dirs)


@pytest.mark.parametrize(
    ("name", "path", "root"),
    [
        ("p/q/b.proto", "p/q/b.proto", "."),
        ("b.proto", "p/q/b.proto", "p/q"),
        ("r/b.proto", "p/r/b.proto", "p"),
        ("lib/b.proto", "vendor/lib/b.proto", "vendor"),
    ],
)
def test_an_imported_file_is_named_as_it_is_imported(name, path, root):
    protos = follow({"p/q/a.proto": f"import public '{name}';", path: ""}, "p/q/a.proto")

    assert protos.names == {"p/q/a.proto": "p/q/a.proto", path: name}
    assert root in protos.include_dirs


def test_an_import_in_a_comment_or_a_string_is_none():
    text = '// import "a.proto";\n/* import "b.proto"; */ option o = "//import \\"c.proto\\""; import "d.proto";'

    assert follow({"x.proto": text}, "x.proto").outside == {"d.proto"}


def test_imports_may_form_a_cycle_for_protoc_to_report():
    assert len(follow({"a.proto": 'import "b.proto";', "b.proto": 'import "a.proto";'}, "a.proto").names) == 2


@pytest.mark.parametrize("name", ["google/protobuf/any.proto", "tensorflow/core/framework/types.proto", "../b.proto"])
def test_a_copy_of_tensorflows_file_and_a_path_that_climbs_are_left_to_protoc(name):
    protos = follow({"p/a.proto": f'import "{name}";', name.removeprefix("../"): ""}, "p/a.proto")

    assert (list(protos.names), protos.outside) == (["p/a.proto"], {name})


def test_include_dirs_settle_an_import_that_could_be_two_files():
    files = {"a.proto": 'import "b.proto";', "x/b.proto": "", "y/b.proto": ""}

    assert follow(files, "a.proto", include_dirs=["y"]).names["y/b.proto"] == "b.proto"
    with pytest.raises(InvalidInputError, match=r"could be x/b\.proto or y/b\.proto"):
        follow(files, "a.proto")


def test_a_file_with_two_names_is_refused():
    with pytest.raises(InvalidInputError, match="Spell the imports alike"):
        follow({"p/a.proto": 'import "b.proto"; import "p/b.proto";', "p/b.proto": ""}, "p/a.proto")


def test_two_files_with_one_name_are_refused():
    files = {"x/a.proto": 'import "b.proto";', "y/a.proto": 'import "b.proto";', "x/b.proto": "", "y/b.proto": ""}

    with pytest.raises(InvalidInputError, match="would both be registered"):
        follow(files, "x/a.proto", "y/a.proto")
