"""Submitted sources: from any upload to one tree with one digest."""
