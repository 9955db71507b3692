import os

from tffarm.disk.file_cache import FileCache


def test_the_least_recently_used_files_are_evicted(tmp_path):
    cache = FileCache(tmp_path, 350)
    for second, name in enumerate("abcd"):
        with cache.writing(name) as file:
            file.write(bytes(100))
        os.utime(tmp_path / name, (second, second))
        cache.touch("a")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c", "d"]
