"""C++ names: reading them, and telling how two spellings of one function differ."""

import math
import re
from collections import Counter
from enum import Enum
from itertools import combinations

import pycxxfilt

MAX_MANGLED = 2048
MAX_EXPANSION = 50_000_000
MAX_DEMANGLED = 4096

# TensorFlow's own namespaces, and those of the libraries that it exports.
TENSORFLOW_NAMESPACES = {
    "tensorflow",
    "tsl",
    "xla",
    "tflite",
    "stream_executor",
    "perftools",
    "absl",
    "google",
    "nsync",
}
ABSEIL_NAMESPACE = re.compile(r"lts_\d{8}|lts_\d{4}_\d\d_\d\d")


class Difference(Enum):
    """A way in which one declaration gets two names. The value rewrites both to one spelling."""

    CXX11_ABI = (
        (r"std::(__cxx11::)?basic_string<char, std::char_traits<char> ?, std::allocator<char> ?>", "std::string"),
        (r"std::(__cxx11::)?basic_(i|o|io)stream<char, std::char_traits<char> ?>", r"std::\2stream"),
        (r"\[abi:cxx11\]|__cxx11::", ""),
    )
    STANDARD = (
        (r"std::(__1::)?basic_string_view<char, std::(__1::)?char_traits<char> ?>", "string_view"),
        (r"(absl::(lts_\w+::)?|std::(__1::)?)(string_view|optional|variant|any)\b", r"\4"),
    )
    ABSEIL = ((r"absl::lts_\w+::", "absl::"),)

    def erase(self, demangled: str) -> str:
        for pattern, replacement in self.value:
            demangled = re.sub(pattern, replacement, demangled)
        return demangled


def demangle(name: str) -> str:
    """A name that is not C++, or is too intricate, comes back as it is."""
    if not name.startswith("_Z") or len(name) > MAX_MANGLED:
        return name
    # Back-references can nest, so a short name can spell out gigabytes. This bounds the result from above.
    references = Counter(re.findall(r"[ST][0-9A-Z]{0,2}_", name))
    if len(name) * math.prod(count + 1 for count in references.values()) > MAX_EXPANSION:
        return name
    try:
        return (pycxxfilt.demangle(name) or name)[:MAX_DEMANGLED]
    except ValueError:
        return name


def differences(one: str, other: str) -> set[Difference] | None:
    """The fewest differences that account for two demangled names. None if they are different declarations."""
    if plain(one) != plain(other):
        return None
    for size in range(len(Difference)):
        for chosen in combinations(Difference, size):
            if plain(one, chosen) == plain(other, chosen):
                return set(chosen)
    return set(Difference)


def plain(demangled: str, erased: tuple[Difference, ...] = tuple(Difference)) -> str:
    for difference in erased:
        demangled = difference.erase(demangled)
    return demangled.replace(" >", ">")


def without_parameters(demangled: str) -> str:
    return plain(demangled).replace("operator()", "operator call").partition("(")[0]


def scopes(name: str) -> tuple[list[str], str]:
    """The identifiers that a mangled name starts with, and the rest of it."""
    start = re.match(r"_Z(?:T[VISTHW]|GV|T[hv][n\d_]+_)?(?:N[rVKRO]*)?", name)
    position, identifiers = start.end() if start else len(name), []
    while length := re.match(r"[1-9]\d{0,3}", name[position : position + 4]):
        position += length.end() + int(length[0])
        identifiers.append(name[position - int(length[0]) : position])
    return identifiers, name[position:]


def fragment(name: str) -> str | None:
    """A part of a mangled name that every spelling of that function has."""
    identifiers, rest = scopes(name)
    last = identifiers[-2:]
    if not last:
        return None
    if ABSEIL_NAMESPACE.fullmatch(last[0]) or last[0] == "absl":
        last = last[-1:]
    constructor = rest[0] if name.startswith("_ZN") and re.match(r"[CD]\d", rest) else ""
    return "".join(f"{len(identifier)}{identifier}" for identifier in last) + constructor


def in_tensorflow_namespace(name: str) -> bool:
    identifiers, _ = scopes(name)
    return name.startswith(("TF_", "TFE_")) or (len(identifiers) > 1 and identifiers[0] in TENSORFLOW_NAMESPACES)


def reads_as_tensorflows(demangled: str) -> bool:
    """The same question of a demangled name, whose parameters and return type must not count."""
    if demangled.startswith(("_Z", "__Z")):  # It was cut short, or is too intricate to demangle.
        return in_tensorflow_namespace("_" + demangled.lstrip("_"))
    depth, outside_templates = 0, ""
    for piece in re.split("([<>])", demangled.partition("::operator")[0]):
        depth += {"<": 1, ">": -1}.get(piece, 0)
        outside_templates += piece if depth == 0 and piece != ">" else ""
    name = outside_templates.partition("(")[0].rpartition(" ")[2].lstrip("_")
    return name.startswith(("TF_", "TFE_")) or ("::" in name and name.partition("::")[0] in TENSORFLOW_NAMESPACES)
