"""The flag parser."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tffarm.errors import InvalidInputError
from tffarm.model.flags import Supplied, library_name, parse_flags, split_words, supplied_library, words_of

seeded = settings(derandomize=True, max_examples=300, deadline=None)


def by_tool(line, nvcc=False):
    flags = parse_flags(shlex.split(line), nvcc=nvcc)
    return {tool: " ".join(str(flag) for flag in flags if flag.tool == tool) for tool in {flag.tool for flag in flags}}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-D A=1 -DB --define-macro=C -U D -I inc", {"compiler": "-DA=1 -DB -DC -UD -Iinc"}),
        ("-include a.h --include=b.h --std c++17 -x c++", {"compiler": "-include a.h -include b.h -std=c++17 -xc++"}),
        ("-l z -lm -L lib -l:libx.so.1 libv.a", {"linker": "-lz -lm -Llib -l:libx.so.1 libv.a"}),
        ("-Xlinker --version-script=x.map -z defs -s", {"linker": "-Wl,--version-script=x.map -z defs -s"}),
        ("-Wl,-rpath,a -Xlinker a,b", {"linker": "-Wl,-rpath -Wl,a -Xlinker a,b"}),
        ("-Wl,-lz,-l,png,-L,lib -Xlinker -l -Xlinker m", {"linker": "-lz -lpng -Llib -lm"}),
        ("-Wp,-UNDEBUG,-DA -Xpreprocessor -fopenmp", {"compiler": "-UNDEBUG -DA -fopenmp"}),
        ("-Wp,-MMD,x.d -install_name @rpath/a.so", {"compiler": "-MMD -MFx.d -install_name @rpath/a.so"}),
        ("-Bsymbolic", {"linker": "-Wl,-Bsymbolic"}),
        ("-Xclang -lines -mllvm -o2 -Wall", {"compiler": "-Xclang -lines -mllvm -o2 -Wall"}),
    ],
)
def test_each_of_gccs_flags_goes_to_the_tool_that_reads_it(line, expected):
    assert by_tool(line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-lto -lineinfo -lib -link -ltoir -ldir d", {"nvcc": "-lto -lineinfo -lib -link -ltoir -ldir=d"}),
        ("-lcublas -l z --library=a,b -L=lib libv.a", {"linker": "-lcublas -lz -la -lb -Llib libv.a"}),
        ("-Xcompiler -fPIC,-Wl,-z,now", {"compiler": "-fPIC", "linker": "-Wl,-z -Wl,now"}),
        (r"-Xcompiler '-Wl\,-s -O1' -Xlinker=-z,now", {"compiler": "-O1", "linker": "-Wl,-s -Wl,-z -Wl,now"}),
        ("-Xcompiler -isystem -Xcompiler inc --compiler-options=-lz", {"compiler": "-isysteminc", "linker": "-lz"}),
        ("-O 3 -O2 -g -G -D=A -DB=1,2 -std c++17", {"compiler": "-O3 -O2 -g -DA -DB=1,2 -std=c++17", "nvcc": "-G"}),
        ("-DA=1,B -iquote inc", {"compiler": "-DA=1 -DB -iquoteinc"}),
        ("--relocatable-device-code true --device-c -t4", {"nvcc": "-rdc=true -dc -t=4"}),
        ("--fmad false -Xptxas -O3 --use_fast_math", {"nvcc": "-fmad=false -Xptxas=-O3 --use_fast_math"}),
        ("--split-compile 2 -opt-info inline -Ofc max", {"nvcc": "--split-compile 2 -opt-info inline -Ofc max"}),
    ],
)
def test_each_of_nvccs_flags_goes_to_the_tool_that_reads_it(line, expected):
    assert by_tool(line, nvcc=True) == expected


def test_entries_are_split_as_a_shell_would_but_for_a_define_or_a_folder():
    entries = ["-gencode arch=a,code=b", '-DTEXT="a b"', "-Imy folder", "-DA -DB", "@more", "-rpath @loader_path"]

    assert split_words(entries, {"more": "-O1\n'-DC=c d'"}.get) == [
        *("-gencode", "arch=a,code=b", '-DTEXT="a b"', "-Imy folder", "-DA", "-DB", "-O1", "-DC=c d"),
        *("-rpath", "@loader_path"),
    ]


@pytest.mark.parametrize("nvcc", [False, True])
@pytest.mark.parametrize("option", ["-l", "-I", "-x", "-Xlinker", "-include"])
def test_an_option_without_its_value_is_refused_by_name(option, nvcc):
    with pytest.raises(InvalidInputError, match=f"{option} needs a value"):
        parse_flags(["-O2", option], nvcc=nvcc)


VALUES = st.text("abc019_./=+", min_size=1, max_size=6).map(lambda text: f"v{text}")
OPTIONS = st.sampled_from(["-D", "-U", "-I", "-L", "-l", "-x", "-isystem", "-include", "-Xlinker"])
SWITCHES = st.sampled_from(["-O2", "-g", "-Wall", "-pthread", "-Wl,-z,now", "-std=c++17", "libv.a"]).map(lambda w: [w])
LINES = st.lists(st.tuples(OPTIONS, VALUES).map(list) | SWITCHES, max_size=8).map(lambda parts: sum(parts, []))  # noqa: RUF017


@seeded
@given(LINES)
def test_parsed_flags_spell_a_line_that_parses_to_the_same(words):
    flags = parse_flags(words)

    assert parse_flags(words_of(flags)) == flags


@seeded
@given(LINES, LINES, st.booleans())
def test_a_flag_means_the_same_whatever_stands_around_it(first, second, nvcc):
    assert parse_flags(first + second, nvcc=nvcc) == parse_flags(first, nvcc=nvcc) + parse_flags(second, nvcc=nvcc)


@seeded
@given(LINES)
def test_a_flag_means_the_same_to_gcc_to_nvcc_and_through_xcompiler(words):
    forwarded = [part for word in words for part in ("-Xcompiler", word)]

    assert parse_flags(words) == parse_flags(words, nvcc=True) == parse_flags(forwarded, nvcc=True)


@seeded
@given(st.lists(OPTIONS | st.sampled_from(["-Xcompiler", "-Wl,", "-Wp,-D"]) | st.text("-=,lDWXO@ '", max_size=5)))
def test_any_words_are_parsed_or_refused_and_no_value_is_lost(words):
    for nvcc in (False, True):
        try:
            flags = parse_flags([*words, "precious"], nvcc=nvcc)
        except InvalidInputError:
            continue
        assert any("precious" in str(flag) for flag in flags)


@pytest.mark.parametrize(
    ("word", "kind"),
    [
        ("-ltensorflow_framework", Supplied.TENSORFLOW),
        ("-l:libtensorflow_framework.so.2", Supplied.TENSORFLOW),
        ("-l:libtensorflow_cc.2.dylib", Supplied.TENSORFLOW),
        ("-lcudart_static", Supplied.RUNTIME),
        ("-l:libstdc++.a", Supplied.RUNTIME),
        ("-lpthread", Supplied.SYSTEM),
        ("-lmkl", None),
        ("-Dm", None),
    ],
)
def test_a_library_that_the_farm_supplies_is_known_however_it_is_spelled(word, kind):
    assert supplied_library(library_name(*parse_flags([word]))) is kind
