import pytest

from tffarm.sources.earlier_outputs import earlier_outputs

FILES = ["op.cc", "op.so", "dist/op-1-py3-none-any.whl", "vendor/libfast.so.1", "vendor/odd.so", "libbeside.so"]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ("", ["op.cc"]),
        ('link = ["fast"]', ["op.cc", "vendor/libfast.so.1", "libbeside.so"]),
        ('cxx_flags = ["-lfast"]', ["op.cc", "vendor/libfast.so.1", "libbeside.so"]),
        ('link = ["vendor/odd.so"]', ["op.cc", "vendor/libfast.so.1", "vendor/odd.so", "libbeside.so"]),
        ('kind = "bazel"', [name for name in FILES if name != "op.so"]),
    ],
)
def test_what_a_request_may_link_is_kept(tmp_path, settings, kept):
    (tmp_path / "tffarm.toml").write_text(settings)
    (tmp_path / "BUILD").write_text('cc_binary(name = "op.so", srcs = ["op.cc", "libbeside.so"])')
    is_output = earlier_outputs(tmp_path, {})
    assert [name for name in FILES if not is_output(tmp_path / name)] == kept
    assert is_output(tmp_path / "tensorflow-2.19.1-cpu-linux-x86_64/libbeside.so")
