"""Files on disk: digests, atomic writes, archives, and size-limited caches."""
