"""Phrases that several rules share."""

from collections.abc import Sequence

from tffarm.linkcheck.loader import Unresolved
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.search import Library
from tffarm.linkcheck.tables.libraries import basename


def error(code: str, message: str, fix: str, symbols: Sequence[Unresolved] = ()) -> Finding:
    spellings = list(dict.fromkeys(symbol.imported.symbol for symbol in symbols))
    return Finding(code=code, severity="error", message=message, fix=fix, symbols=spellings)


def name_symbols(symbols: Sequence[Unresolved]) -> str:
    """Name the most recognisable of the symbols, and say how many more there are."""
    # TensorFlow's own error usually names a typeinfo, so users know that one. Otherwise the shortest reads best.
    example = min(symbols, key=lambda symbol: (not symbol.name.startswith("_ZTI"), len(symbol.demangled)))
    others = len(symbols) - 1
    if not others:
        return f"`{example.demangled}`"
    return f"`{example.demangled}` and {others} more {'symbols' if others > 1 else 'symbol'}"


def listing(items: Sequence[str], most: int = 5) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def importer_name(symbols: Sequence[Unresolved]) -> str:
    return basename(symbols[0].importer.name)


def needs_chain(library: Library) -> str:
    """Return the chain of dependencies that leads to `library`, as `a needs b, which needs c`."""
    first, *others = library.chain()
    return f"{basename(first.name)} needs " + ", which needs ".join(other.name for other in others)
