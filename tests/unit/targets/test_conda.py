"""What is put right in an installed conda prefix."""

import os
import py_compile

from tffarm.targets.conda import revive_bytecode


def test_only_an_unchanged_module_gets_the_time_of_its_bytecode(tmp_path):
    folder = tmp_path / "lib/python3.11"
    folder.mkdir(parents=True)
    for name, text in (("same.py", "x = 1"), ("changed.py", "x = 22")):
        source = folder / name
        source.write_text("x = 1")
        os.utime(source, (1000, 1000))
        py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        source.write_text(text)
        os.utime(source, (1001, 1001))

    revive_bytecode(tmp_path)

    assert {path.name: path.stat().st_mtime for path in folder.glob("*.py")} == {"same.py": 1000, "changed.py": 1001}
