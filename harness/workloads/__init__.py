"""What is timed. A folder is a family: `__init__` is its spec, which loads no torch, and `steps` has its calls."""
