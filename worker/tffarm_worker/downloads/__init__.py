"""Downloading for a sandbox that has no network: a proxy inside it, and a caching downloader in the worker."""
