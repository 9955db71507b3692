"""Submitted sources: reading any kind of upload into a canonical tree, whose digest identifies it."""
