"""Whatever the bytes, a check ends in a report or in an error that names the file."""

import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness.binaries import CALLS_F, DEFINES_F, LINUX, MACOS, ORIGIN, Binaries
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.linkcheck import loader, names
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.formats.fatbin import read_gpu_code
from tffarm.linkcheck.formats.region import Region, UnreadableBinaryError

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=[*HealthCheck]
)
KINDS = ["elf-gnu", "elf-sysv", "macho-chained", "macho-classic"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory, toolchain):
    """Binaries that each use an export of their own, so that the hash table or trie is walked too."""
    make = Binaries(tmp_path_factory.mktemp("samples"), toolchain)
    source = CALLS_F + "int _ZN3foo3barEv(void); void *p = _ZN3foo3barEv; int _ZN3foo3barEi;"
    elf = [make.versioned("libf.so", DEFINES_F, "F_1"), ORIGIN, "-Wl,--version-script=versions.map"]
    macho = [make.dylib("libf.dylib", DEFINES_F), "-Wl,-rpath,@loader_path,-undefined,dynamic_lookup"]
    return {
        "elf-gnu": make.library("gnu", source, *elf),
        "elf-sysv": make.library("sysv", source, *elf, "-Wl,--hash-style=sysv"),
        "macho-chained": make.dylib("chained", source, *macho, "-Wl,-fixup_chains"),
        "macho-classic": make.dylib("classic", source, *macho, "-Wl,-no_fixup_chains"),
    }


def check_bytes(sample, data):
    path = sample.with_name("damaged.so")
    path.write_bytes(data)
    target = LINUX.on_machine(os="centos-7", gpu="T4") if sample.name in ("gnu", "sysv") else MACOS
    return check_binary(path, target, confine_to=path.parent)


@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(random=st.randoms(use_true_random=True))
def test_overwritten_bytes_give_a_report_or_a_clear_error(samples, kind, random):
    data = bytearray(samples[kind].read_bytes())
    used = [offset for offset, byte in enumerate(data) if byte]
    for offset in random.sample(used, random.randint(1, 6)):
        value = random.choice([b"\0", b"\1", b"\xff", b"\xff" * 4, b"\xff" * 8, b"\0" * 8, random.randbytes(2)])
        data[offset : offset + len(value)] = value
    try:
        outcome = check_bytes(samples[kind], data).model_dump_json()
    except InvalidInputError as error:
        outcome = str(error)
    assert "damaged.so" in outcome


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_is_refused(samples, kind):
    data = samples[kind].read_bytes()
    for length in [*range(200), *range(200, len(data), 61)]:
        with pytest.raises(InvalidInputError, match=r"damaged\.so"):
            check_bytes(samples[kind], data[:length])


def test_a_table_that_claims_gigabytes_is_refused_unread(samples, tmp_path):
    data = bytearray(samples["macho-classic"].read_bytes())
    struct.pack_into("<I", data, data.index(struct.pack("<II", 2, 24)) + 12, 4_000_000_000)
    with (tmp_path / "huge.so").open("wb") as file:
        file.write(data)
        file.truncate(200 << 30)
    with pytest.raises(InvalidInputError, match="symbol table claims more than 8,000,000 entries"):
        check_binary(tmp_path / "huge.so", MACOS)


def test_a_flood_of_unresolved_symbols_is_refused(make):
    source = ".data\n" + "".join(f".quad f{number}\n" for number in range(20_001))
    with pytest.raises(TooLargeError, match="over 20,000 unresolved"):
        check_binary(make.library("op.so", "", make.write("flood.s", source)), LINUX)


def test_a_check_that_takes_too_long_is_stopped(samples, monkeypatch):
    monkeypatch.setattr(loader, "MAX_SECONDS", 0)
    with pytest.raises(TooLargeError, match="stopped at its limit"):
        check_binary(samples["elf-gnu"], LINUX)


def test_a_huge_file_is_not_read(samples, tmp_path):
    with (tmp_path / "huge.so").open("wb") as file:
        file.write(samples["elf-gnu"].read_bytes())
        file.truncate(200 << 30)
    with read_binary(tmp_path / "huge.so") as binary:
        assert binary.defines("g")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "it is empty"),
        (b"<html>", "not an ELF, Mach-O or PE file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"!<arch>\n", "static library"),
        (b"\xca\xfe\xba\xbe\0\0\0\x3d", "not an ELF, Mach-O or PE file"),
    ],
)
def test_what_is_not_a_binary_is_called_by_its_name(tmp_path, content, reason):
    (tmp_path / "op.so").write_bytes(content)
    with pytest.raises(InvalidInputError, match=reason):
        check_binary(tmp_path / "op.so", LINUX)


def test_an_object_file_is_told_to_be_linked(make):
    with pytest.raises(InvalidInputError, match="-shared"):
        check_binary(make.gcc("op.o", DEFINES_F, "-c"), LINUX)


def fat_binary(containers):
    section = b""
    for entries in containers:
        body = b"".join(struct.pack("<H2xIQ12xI32x", k, 64, len(code), sm) + code for k, sm, code in entries)
        section += struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body + bytes(-len(body) % 8)
    return section


# Code that cannot be read is taken to have kernels.
payloads = st.binary(max_size=7) | st.just(b"\x50\xed\x55\xba" * 4)
containers = st.lists(
    st.lists(st.tuples(st.sampled_from([1, 2, 8]), st.integers(30, 130), payloads), max_size=4), max_size=4
)


@seeded
@given(containers)
def test_every_architecture_of_a_fat_binary_is_listed_once(containers):
    section = fat_binary(containers)
    code = read_gpu_code(Region(section, 0, len(section), "op.so"))
    entries = sorted({(kind, number) for entries in containers for kind, number, _ in entries})
    assert code.cubin == [f"sm_{number}" for kind, number in entries if kind == 2]
    assert code.ptx == [f"compute_{number}" for kind, number in entries if kind == 1]


@seeded
@given(containers.filter(any), st.data())
def test_a_damaged_fat_binary_gives_no_more_than_it_had_or_a_clear_error(containers, data):
    section = bytearray(fat_binary(containers))
    section[data.draw(st.integers(0, len(section) - 1))] = data.draw(st.integers(0, 255))
    try:
        code = read_gpu_code(Region(bytes(section), 0, len(section), "op.so"))
    except UnreadableBinaryError:
        return
    assert len(code.cubin + code.ptx) <= sum(map(len, containers))


@seeded
@given(st.lists(st.sampled_from([*"NKEIPRJFvicC1D0", "S_", "S0_", "T_", "St", "3foo", "10tensorflow", "999", "Dp"])))
def test_any_mangled_name_is_read_within_bounds(pieces):
    name = "_Z" + "".join(pieces)
    assert len(names.demangle(name)) <= max(len(name), names.MAX_DEMANGLED)
    assert name.endswith(names.scopes(name)[1])


def test_a_name_that_would_spell_out_gigabytes_stays_mangled():
    name = "_Z1f1aIiiE" + "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert names.demangle(name) == name
    assert names.demangle(name[:20]) == "f(a<int, int>, a<a<int, int>, a<int, int>>)"
