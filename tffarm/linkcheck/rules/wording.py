"""Phrases that several rules share."""

from collections.abc import Sequence

from tffarm.linkcheck.loader import Unresolved
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.search import Library
from tffarm.linkcheck.tables.libraries import leaf


def error(code: str, message: str, fix: str, symbols: Sequence[Unresolved] = ()) -> Finding:
    spellings = list(dict.fromkeys(symbol.wanted.symbol for symbol in symbols))
    return Finding(code=code, severity="error", message=message, fix=fix, symbols=spellings)


def some(symbols: Sequence[Unresolved]) -> str:
    """The most telling of the symbols, and how many more there are."""
    # TensorFlow's own error usually names a typeinfo, so users know that one. Otherwise short is readable.
    example = min(symbols, key=lambda symbol: (not symbol.name.startswith("_ZTI"), len(symbol.demangled)))
    others = len(symbols) - 1
    return f"`{example.demangled}`" + (f" and {others} more symbol{'s' * (others > 1)}" if others else "")


def listing(items: Sequence[str], most: int = 5) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def who(symbols: Sequence[Unresolved]) -> str:
    return leaf(symbols[0].importer.name)


def needs(library: Library) -> str:
    """`a needs b, which needs c`."""
    first, *others = library.chain()
    return f"{leaf(first.name)} needs " + ", which needs ".join(other.name for other in others)
