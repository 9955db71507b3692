"""The ABI fingerprint of a build of TensorFlow, read from its framework library.

Two builds of one release can export the same functions and still lay their objects out differently, so that an op for
one loads in the other and reads garbage. The fingerprint holds what decides those layouts. It is the same for the CPU
and CUDA builds of a release, and for its wheels for different Pythons, unless their ABI really differs.

Every wheel carries a copy of this file, so it needs only the standard library, and runs on Python 3.6.
"""

import mmap
import re
import struct
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Tuple  # noqa: UP035

Fingerprint = Dict[str, str]  # noqa: UP006
"""Maps the name of each ABI trait to its value. Names and values are stored, so neither may be reworded."""

BUILT_IN = "built in"
GCC_4 = "libstdc++ of gcc 4"
AS_ON_PYPI = {"protobuf": BUILT_IN}
"""The traits that every build on PyPI has. They are assumed for a library that records no fingerprint."""

# A protobuf message's default instance has the size of its class, and a vtable's size counts its virtual functions.
_MESSAGES = ("AttrValue", "KernelDef", "NodeDef", "OpDef", "TensorProto", "TensorShapeProto")
_CLASSES = ("DeviceBase", "OpKernel")
_SIZED_SYMBOLS = {
    **{name: f"_ZN10tensorflow{len(name) + 19}_{name}_default_instance_E" for name in _MESSAGES},
    **{f"the vtable of {name}": f"_ZTVN10tensorflow{len(name)}{name}E" for name in _CLASSES},
}
ABSEIL_NAMESPACE = re.compile(rb"4absl(?:12(lts_\d{8})|14(lts_\d{4}_\d\d_\d\d))")
# A CUDA build's string table is up to 100 MB. Its start is enough to identify Abseil and the C++ library.
_SAMPLE_BYTES = 2 << 20

_SHT_DYNAMIC, _SHT_DYNSYM, _SHT_GNU_HASH, _DT_NEEDED = 6, 11, 0x6FFFFFF6, 1
_LC_SYMTAB, _LC_LOAD_DYLIB = 2, 12


class _Library(NamedTuple):
    needed: List[str]  # noqa: UP006
    names: bytes
    cxx_library: str
    sizes: Dict[str, int]  # noqa: UP006


def read_fingerprint(framework: Path) -> Fingerprint:
    """Return the fingerprint of a libtensorflow_framework. Raise ValueError if the file is not a 64-bit library."""
    with framework.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        read = {b"\x7fELF": _read_elf, b"\xcf\xfa\xed\xfe": _read_macho}.get(data[:4])
        if read is None:
            raise ValueError(f"{framework.name} is neither ELF nor Mach-O")
        try:
            library = read(data)
        except (struct.error, LookupError, ArithmeticError) as error:
            raise ValueError(f"{framework.name} is damaged") from error
    abseil = ABSEIL_NAMESPACE.search(library.names)
    protobuf = [name for name in library.needed if name.startswith("libprotobuf.")]
    return {
        "Abseil": (abseil.group(1) or abseil.group(2)).decode() if abseil else "unversioned",
        "protobuf": protobuf[0] if protobuf else BUILT_IN,
        "the C++ library": library.cxx_library,
        **{name: f"{size} bytes" for name, size in library.sizes.items()},
    }


def differences(built_for: Fingerprint, found: Fingerprint) -> str:
    """Return a sentence on how `found` differs from `built_for`, or "" if all traits that both record are equal."""
    traits = [name for name in built_for if found.get(name, built_for[name]) != built_for[name]]
    listed = "; ".join(f"{name} is {found[name]}, not {built_for[name]}" for name in traits[:4])
    return f"Here {listed}." if traits else ""


def _read_elf(data: mmap.mmap) -> _Library:
    table_at, count, section_names_index = struct.unpack_from("<40xQ12xHH", data)
    sections = [struct.unpack_from("<II16xQQI", data, table_at + 64 * index) for index in range(count)]
    by_type = {kind: (offset, size, link) for _, kind, offset, size, link in sections}
    section_names_at = sections[section_names_index][2]
    by_name = {_c_string(data, section_names_at + name): (at, size) for name, _, at, size, _ in sections}
    symbols_at, _, names_index = by_type[_SHT_DYNSYM]
    _, _, names_at, names_size, _ = sections[names_index]
    dynamic_at, dynamic_size, _ = by_type[_SHT_DYNAMIC]
    dynamic = struct.iter_unpack("<QQ", data[dynamic_at : dynamic_at + dynamic_size])
    names = data[names_at : names_at + min(names_size, _SAMPLE_BYTES)]
    comment_at, comment_size = by_name.get(".comment", (0, 0))
    tables = (by_type[_SHT_GNU_HASH][0], symbols_at, names_at) if _SHT_GNU_HASH in by_type else None
    sizes = {name: _symbol_size(data, tables, symbol) for name, symbol in _SIZED_SYMBOLS.items() if tables}
    return _Library(
        needed=[_c_string(data, names_at + value) for tag, value in dynamic if tag == _DT_NEEDED],
        names=names,
        cxx_library=_cxx_library(names, data[comment_at : comment_at + comment_size]),
        sizes={name: size for name, size in sizes.items() if size},
    )


def _symbol_size(data: mmap.mmap, tables: Tuple[int, int, int], symbol: str) -> Optional[int]:  # noqa: UP006, UP045
    """Return a symbol's size, or None if it is not in the GNU hash table."""
    hash_at, symbols_at, names_at = tables
    bucket_count, first, bloom_words = struct.unpack_from("<III", data, hash_at)
    buckets_at = hash_at + 16 + 8 * bloom_words
    wanted = 5381
    for byte in symbol.encode():
        wanted = (wanted * 33 + byte) & 0xFFFFFFFF
    (index,) = struct.unpack_from("<I", data, buckets_at + 4 * (wanted % bucket_count))
    while index:
        name_at, size = struct.unpack_from("<I12xQ", data, symbols_at + 24 * index)
        if _c_string(data, names_at + name_at) == symbol:
            return int(size)
        is_last = data[buckets_at + 4 * (bucket_count + index - first)] & 1
        index = 0 if is_last else index + 1
    return None


def _cxx_library(names: bytes, compilers: bytes) -> str:
    """Identify the C++ standard library and its string ABI from mangled names and the .comment section."""
    old, new, llvm = (names.count(spelling) for spelling in (b"RKSs", b"St7__cxx1112basic_string", b"St3__1"))
    if llvm > max(old, new):
        return "libc++"
    if new > old:
        return "libstdc++ with the C++11 string ABI"
    # The C library's start files add their own, older compiler to .comment, so the newest one counts. gcc 5 changed how
    # std::function calls its target.
    gccs = [int(major) for major in re.findall(rb"GCC: \([^\0]*\) (\d+)\.", compilers)]
    is_gcc_4 = b"clang" not in compilers and max(gccs, default=5) < 5
    return GCC_4 if is_gcc_4 else "libstdc++ with the old string ABI"


def _read_macho(data: mmap.mmap) -> _Library:
    """Read a Mach-O library. `sizes` stays empty, because Mach-O records no symbol sizes."""
    needed, names, position = [], b"", 32
    for _ in range(min(struct.unpack_from("<16xI", data)[0], 4096)):
        kind, size, name_at = struct.unpack_from("<III", data, position)
        if kind == _LC_LOAD_DYLIB:
            needed.append(_c_string(data, position + name_at).rpartition("/")[2])
        elif kind == _LC_SYMTAB:
            names_at, names_size = struct.unpack_from("<16xII", data, position)
            names = data[names_at : names_at + names_size]
        position += size
    return _Library(needed=needed, names=names, cxx_library="libc++", sizes={})


def _c_string(data: mmap.mmap, offset: int) -> str:
    return data[offset : offset + 256].partition(b"\0")[0].decode(errors="replace")
