"""Which files go into which library, given their symbols."""

import pytest

from tffarm_worker.compile.object_symbols import ObjectSymbols
from tffarm_worker.discovery.partition import CompiledFile, Partition, library_names
from tffarm_worker.discovery.roles import Role


def file(path, defines="", needs="", weak="", ops="", kernels="", role=Role.HELPER, **fields):
    return CompiledFile(
        path=path,
        role=Role.REGISTRAR if ops or kernels else role,
        is_cuda=path.endswith(".cu"),
        symbols=ObjectSymbols(set(defines.split()), set(weak.split()), set(needs.split())),
        ops=frozenset(ops.split()),
        kernels=frozenset(kernels.split()),
        **fields,
    )


def libraries(*files, plugins=None):
    partition = Partition(files, "malloc".__eq__, plugins or {})
    return sorted(" ".join(sorted(library.files)) for library in partition.libraries)


def test_ops_that_define_nothing_twice_share_a_library():
    files = [file("a.cc", ops="A", needs="f"), file("b.cc", ops="B"), file("f.cc", "f", "g"), file("g.cc", weak="g")]
    assert libraries(*files, file("unused.cc", "h")) == ["a.cc b.cc f.cc g.cc"]


def test_a_split_keeps_kernels_with_their_op_and_ops_with_a_helper_in_common():
    assert libraries(
        file("ops/a.cc", ops="A"),
        file("kernels/a.cc", "twice", kernels="A"),
        file("b.cc", "twice", "state", ops="B"),
        file("c.cc", needs="state", ops="C"),
        file("state.cc", "state"),
    ) == ["b.cc c.cc state.cc", "kernels/a.cc ops/a.cc"]


def test_two_versions_of_an_op_each_keep_their_own_kernels():
    files = [one for v in "12" for one in (file(f"v{v}/op.cc", ops="A"), file(f"v{v}/kernel.cc", kernels="A"))]
    assert libraries(*files) == ["v1/kernel.cc v1/op.cc", "v2/kernel.cc v2/op.cc"]


def test_a_kernel_whose_name_a_macro_hides_goes_with_the_nearest_op():
    files = [file(f"{name}/op.cc", "twice", ops=name) for name in "ab"]
    assert libraries(*files, file("b/k.cc", role=Role.REGISTRAR)) == ["a/op.cc", "b/k.cc b/op.cc"]


def test_the_file_that_alone_defines_one_symbol_also_gives_the_others():
    files = [file("op.cc", ops="A", needs="cost match"), file("a.cu", "cost"), file("z.cu", "cost match")]
    assert libraries(*files) == ["op.cc z.cu"]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("sum.cc", "sum - Copy.cc"),
        ("sum.cc", "old_sum.cc"),
        ("lib/src/sum.cc", "backup/sum.cc"),
        ("sum.c", "sum.S"),
        ("warp_impl.cc", "blur_impl.cc"),
        ("table.cc", "fast.cc"),
    ],
)
def test_of_equally_near_copies_the_likeliest_is_taken(right, wrong):
    op = file("warp_op.cc", ops="A", needs="f", includes=frozenset({"include/table.h"}))
    assert libraries(op, file(right, "f"), file(wrong, "f")) == [" ".join(sorted([right, "warp_op.cc"]))]


def test_in_one_folder_a_kernel_goes_with_the_op_that_is_named_like_it():
    files = [one for v in "12" for one in (file(f"v{v}_op.cc", ops="A"), file(f"v{v}_kernel.cc", kernels="A"))]
    assert libraries(*files) == ["v1_kernel.cc v1_op.cc", "v2_kernel.cc v2_op.cc"]


def test_of_several_definitions_a_near_helper_is_taken_and_of_twins_the_one_for_cuda():
    definers = [file("a/main.cc", "f", role=Role.PROGRAM), file("far.cc", "f"), file("a/f.cc", "f")]
    assert libraries(file("a/op.cc", ops="A", needs="f"), *definers) == ["a/f.cc a/op.cc"]
    assert libraries(file("a/op.cc", ops="A", needs="f"), *definers, file("a/gpu/f.cu", "f")) == ["a/gpu/f.cu a/op.cc"]


def test_a_binding_is_linked_if_nothing_else_defines_what_an_op_needs():
    assert libraries(file("op.cc", ops="A", needs="f"), file("py.cc", "f", role=Role.BINDING)) == ["op.cc py.cc"]


def test_a_test_does_not_replace_a_function_of_the_system():
    assert libraries(file("op.cc", ops="A", needs="malloc"), file("t.cc", "malloc", role=Role.TEST)) == ["op.cc"]


def test_a_plugin_joins_the_libraries_that_use_its_registry_with_what_it_needs():
    files = [file("op.cc", ops="A"), file("p.cc", needs="f"), file("f.cc", "f"), file("other.cc")]
    assert libraries(*files, plugins={"p.cc": {"op.cc"}, "other.cc": {"main.cc"}}) == ["f.cc op.cc p.cc"]


def test_libraries_are_named_after_their_ops_files_and_never_alike():
    paths = ["v1/op.cc", "v2/op.cc", "v2/op.cu", "warp.cu.cc"]
    files = [file(path, ops="A") for path in paths]
    files += [file(f"image/{name}.cc", needs="state", ops=name) for name in "BC"] + [file("state.cc", "state")]

    names = library_names(Partition(files, "malloc".__eq__, {}).libraries)

    assert names == ["v1/op", "v2/op", "v2/op-2", "warp", "image"]


def test_a_librarys_name_is_one_that_a_request_could_give():
    files = [file(path, ops="A") for path in ["a/-b/op.cc", "é 1.0/op.cc", "op.cc", "op-2.cc"]]
    assert library_names(Partition(files, bool, {}).libraries) == ["op", "é 1.0/op", "op-2", "op-2-2"]
