"""Packing libraries into archives."""
