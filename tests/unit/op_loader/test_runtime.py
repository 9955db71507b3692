import ast
from pathlib import Path

import pytest

from tffarm.op_loader import fingerprint, runtime

VARIANTS = [
    {"tensorflow": tensorflow, "cuda": cuda}
    for tensorflow, cuda in [
        ("2.15.0.post1", None),
        ("2.19.1", None),
        ("2.19.1", "12.4"),
        ("2.19.1", "13.0"),
        ("2.20.0rc0", "12.6"),
        ("2.21.0.dev20250801", None),
    ]
]


@pytest.mark.parametrize(
    ("found", "cuda", "chosen"),
    [
        ("2.19.1", "", 1),
        ("2.19.1", "12", 2),
        ("2.19.1", "13", 3),
        ("2.15.0", "12", 0),
        ("2.20.0-rc0", "", 4),
        ("2.21.0-dev20250801", "", 5),
    ],
)
def test_the_variant_is_for_this_release_and_for_its_cuda_where_there_is_a_gpu(found, cuda, chosen):
    assert runtime.choose("ops", VARIANTS, found, cuda) is VARIANTS[chosen]


@pytest.mark.parametrize("found", ["2.19.0", "2.19.10", "2.20.0"])
def test_no_other_release_will_do(found):
    with pytest.raises(ImportError, match=rf"2.15.0.post1, 2.19.1, 2.20.0rc0, .*, but found TensorFlow {found}\."):
        runtime.choose("ops", VARIANTS, found, "")


@pytest.mark.parametrize("module", [runtime, fingerprint])
def test_the_loader_is_python_3_6_that_does_not_import_tffarm(module):
    tree = ast.parse(Path(module.__file__).read_text(), feature_version=(3, 6))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "tffarm" in node.module]
