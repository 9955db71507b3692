"""Choosing the sanitizers' runtimes that a library links."""

from collections.abc import Iterable, Sequence

from tffarm.errors import InvalidInputError
from tffarm.model.flags import Flag, sanitizer_runtimes
from tffarm.platforms import Platform
from tffarm.targets.packages import PackageSet, pinned


def plan_sanitizers(flag_lists: Iterable[Sequence[Flag]], platform: Platform) -> tuple[list[str], list[PackageSet]]:
    """Return the names for `-l` that a library's lists of flags call for, and the packages that have them."""
    names = sorted({name for flags in flag_lists for name in sanitizer_runtimes(flags)})
    if names and not platform.traits.is_native:
        raise InvalidInputError(
            f"The farm has the sanitizers' runtimes for {Platform.LINUX_X86_64} only, not for {platform}. "
            "Leave out -fsanitize, or use -fsanitize=undefined -fsanitize-trap=all, which needs no runtime."
        )
    return names, [pinned("extras/sanitizers")] if names else []
