import tarfile

from tffarm.sources.packing import packed


def uploaded(folder, files, under="."):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with packed(folder / under, {}) as archive, tarfile.open(fileobj=archive) as tar:
        return [name.removeprefix("sources/") for name in tar.getnames() if not name.endswith("ignore")]


def test_git_its_ignored_files_and_virtual_environments_stay_home(tmp_path):
    files = {".gitignore": "\ufeff*.o\r\nbuild/\r\n", "src/.gitignore": "/local.h\n!kept.o\n"}
    files |= dict.fromkeys([".git/HEAD", "env/pyvenv.cfg", "env/a.c", "build/a.c", "a.o", "local.h", "src/local.h"], "")
    files |= dict.fromkeys(["src/kept.o", "src/op.cc"], "")

    assert uploaded(tmp_path, files) == ["local.h", "src/kept.o", "src/op.cc"]


def test_the_repositorys_rules_hold_in_a_folder_of_it_unless_a_tffarmignore_undoes_them(tmp_path):
    files = {".git/HEAD": "", ".gitignore": "*.so\n", "op/.tffarmignore": "!libvendor.so\n"}
    files |= dict.fromkeys(["op/old.so", "op/libvendor.so", "op/op.cc"], "")

    assert uploaded(tmp_path, files, "op") == ["libvendor.so", "op.cc"]


def test_a_folder_that_is_itself_ignored_is_sent_when_named(tmp_path):
    assert uploaded(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/\n", "scratch/a/op.cc": ""}, "scratch/a") == [
        "op.cc"
    ]
