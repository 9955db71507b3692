import pytest

from tffarm.client.output_records import OutputRecords, fingerprint
from tffarm.client.packing.selection import select_folder


def selected(folder, request, files, outputs=()):
    for name in [*files, *outputs]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(files.get(name, ""))
    for name in outputs:
        OutputRecords().add(folder / name, fingerprint(folder / name), is_copy=False)
    return select_folder(folder, request)


def test_an_ignored_script_that_the_tests_run_is_reported(tmp_path):
    selection = selected(tmp_path, {"test_command": "sh check.sh"}, {".gitignore": "*.sh", "check.sh": "", "b.sh": ""})

    assert [(omission.path, omission.is_used) for omission in selection.omissions] == [("check.sh", True)]


def test_a_library_that_the_tests_name_is_sent_unless_it_is_an_output(tmp_path):
    request = {"test_command": "python check.py ./libreference.so op.so"}

    selection = selected(tmp_path, request, {"libreference.so": "", "libother.so": ""}, ["op.so"])

    assert list(selection.files) == ["libreference.so"]


@pytest.mark.parametrize(
    ("wheel", "file", "is_sent"),
    [(True, "setup.py", True), ({}, "pyproject.toml", True), (False, "setup.py", False), (True, "other.py", False)],
)
def test_the_wheel_of_a_package_gets_its_shared_libraries(tmp_path, wheel, file, is_sent):
    selection = selected(tmp_path, {"wheel": wheel}, {file: "", "pkg/libvendor.so": ""}, ["pkg/_ops.so"])

    assert selection.files.keys() == ({file, "pkg/libvendor.so"} if is_sent else {file})


@pytest.mark.parametrize(("fields", "vendored"), [({}, set()), ({"command": "make"}, {"six-1.0-py3-none-any.whl"})])
def test_earlier_wheels_change_no_upload_even_with_no_record(tmp_path, fields, vendored):
    files = ["setup.py", "six-1.0-py3-none-any.whl", "dist/ops-1.0+tf2.19.1.cu124-1-py3-none-linux_x86_64.whl"]

    selection = selected(tmp_path, {"wheel": True, **fields}, dict.fromkeys(files, ""), ["ops-1-py3-none-any.whl"])

    assert (selection.files.keys(), selection.omissions) == ({"setup.py", *vendored}, [])
