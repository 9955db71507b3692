import pytest

from tests.harness.driver_configs import CPU
from tffarm_worker.toolchain.driver.caches.files import DiskFiles
from tffarm_worker.toolchain.driver.caches.inputs import Inputs, dependencies_in
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.policy import compile_flags


def test_a_list_of_dependencies_keeps_each_name_whole():
    rules = "a.o: a.c my\\ dir/b\\#$$.h \\\n  資料\u3000一.h\nother.o : a.c \\\n c:d.h\n"

    assert dependencies_in(rules.encode()) == ["a.c", "my dir/b#$.h", "資料\u3000一.h", "c:d.h"]


@pytest.mark.parametrize(
    ("text", "is_open_ended"),
    [
        ('#include "a.h"\n// #include directives follow\n/* # import numpy as np */', False),
        ("#ifndef __has_include\n#define __has_include(x) 0\n#endif\n#if __has_include(<a.h>)\n#endif", False),
        ("#include NAME", True),
        ("\ufeff#include NAME", True),
        ("int a;\r  # /**/ include NAME", True),
        ("#define HAS(x) __has_include(x)", True),
        ('#define HAS_A __has_include("a.h")', True),
    ],
)
def test_only_a_name_that_a_macro_makes_up_leaves_the_inputs_open(tmp_path, text, is_open_ended):
    (tmp_path / "a.c").write_bytes(text.encode())
    compiler = Compiler(config=CPU, language="c", flags=compile_flags([], "c", CPU))

    assert Inputs.of(DiskFiles([]), compiler, [str(tmp_path / "a.c")], is_assembled=True).is_open_ended == is_open_ended
