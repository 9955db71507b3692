"""Files on disk: digests, atomic writes, archives, and caches that keep within a size."""
