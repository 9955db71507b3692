import tomllib

import pytest

from tffarm.cli.init import init
from tffarm.errors import InvalidInputError
from tffarm.model.request import parse_request


@pytest.mark.parametrize(
    ("folder", "package", "op", "function"),
    [
        ("warp", "warp", "WarpScale", "warp_scale"),
        ("Mon café-2", "mon_cafe_2", "MonCafeScale", "mon_cafe_scale"),
        ("3d", "op_3d", "OpScale", "op_scale"),
        ("x", "x", "MyScale", "my_scale"),
        ("日本", "my_op", "MyOpScale", "my_op_scale"),
        ("my_op_scale", "my_op_scale", "MyOpScaleScale", "my_op_scale_scale"),
        ("a" * 200, "a" * 60, f"A{'a' * 59}Scale", f"{'a' * 60}_scale"),
        *(
            (name, f"{name}_op", f"{name.title()}OpScale", f"{name}_op_scale")
            for name in ("class", "json", "tensorflow", "tests", "src")
        ),
    ],
)
def test_the_files_agree_on_names_that_work(tmp_path, folder, package, op, function):
    top = tmp_path / folder
    init(top, ["2.19"])

    module = (top / package / "__init__.py").read_text()
    library = parse_request({}, (top / "tffarm.toml").read_bytes()).libraries[0].name
    assert library == f"{package}/_{package}_ops"
    assert all(text in module for text in (f'"_{package}_ops.so"', f"_ops.{function}(", f'Gradient("{op}")'))
    assert (top / "src/scale_op.cc").read_text().count(f'("{op}")') == 3
    assert tomllib.loads((top / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"] == [package]
    assert f"from {package} import" in (top / "tests/test_scale.py").read_text()


def test_several_values_are_a_matrix_and_the_next_step_builds_one_target(tmp_path, capsys):
    init(tmp_path, ["2.15,2.19", "2.22"], ["auto"])

    fields = tomllib.loads((tmp_path / "tffarm.toml").read_text())
    assert (fields["tensorflow"], fields["cuda"]) == (["2.15", "2.19", "2.22"], "auto")
    assert (tmp_path / "src/scale.cu.cc").exists()
    assert "tffarm build --tensorflow 2.15  #" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["example.py", "tests"])
def test_nothing_is_written_if_a_file_is_in_the_way(tmp_path, name):
    (tmp_path / name).write_text("mine")

    with pytest.raises(InvalidInputError, match=f"{name} exists already"):
        init(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_gitignore_that_exists_keeps_its_lines(tmp_path):
    (tmp_path / ".gitignore").write_text("secret")

    init(tmp_path)

    assert {"secret", "*.whl"} <= set((tmp_path / ".gitignore").read_text().splitlines())
