"""Devices, and a folder for each library: `__init__` is its spec, which loads no torch, and `adapter` has its calls."""
