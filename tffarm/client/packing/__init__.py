"""Choosing the files of a user's folder that a build needs, and packing them for upload."""
