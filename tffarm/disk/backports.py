"""Python 3.14's `tarfile` and `zstd`, on every Python that tffarm runs on.

Code that extracts a tar takes `tarfile` from here: Debian 12's Python, 3.11.2, has no extraction filters.
"""

import sys

if sys.version_info >= (3, 14):
    import tarfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import tarfile

__all__ = ["tarfile", "zstd"]
