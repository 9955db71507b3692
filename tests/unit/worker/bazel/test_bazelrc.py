import pytest

from tffarm_worker.bazel.bazelrc import Bazelrc


@pytest.mark.parametrize(
    ("text", "is_enabled"),
    [
        ("", True),
        ("common --noenable_bzlmod", False),
        ("\ufeffbuild --enable_bzlmod=False\r\n", False),
        ("common \\\n  --noexperimental_enable_bzlmod", False),
        ("common --noenable_bzlmod\nbuild --enable_bzlmod # --noenable_bzlmod", True),
        ("common:old --noenable_bzlmod\nquery --noenable_bzlmod", True),
        ("build --config old\ncommon:old --config=old --noenable_bzlmod", False),
        ("build --enable_platform_specific_config\nbuild:linux --noenable_bzlmod", False),
        ("import %workspace%/.bazelrc\ntry-import /etc/passwd\ntry-import %workspace%/example/.bazelrc", False),
        ("\n" * 200_000, True),
    ],
    ids=range(10),
)
def test_only_what_every_build_reads_counts(tree_of, text, is_enabled):
    tree = tree_of({".bazelrc": text, "example/.bazelrc": "common --noenable_bzlmod"})
    assert Bazelrc(tree).is_enabled("bzlmod", default=True) == is_enabled


def test_an_option_has_its_values_in_either_spelling(tree_of):
    tree = tree_of({".bazelrc": "common --registry 'https://a' --registry=https://b/#c\ncommon:dev --registry=d"})
    assert Bazelrc(tree).values("registry") == ["https://a", "https://b/#c"]
