"""The names of NCCL's settings, read from the library itself: each release has others."""

import re
from pathlib import Path

_NAME = re.compile(rb"NCCL_[A-Z0-9_]+(?=\0)")
_CHUNK_BYTES = 2**24


def loaded_library() -> Path | None:
    """torch has loaded it, or has it linked in."""
    maps = Path("/proc/self/maps").read_text(errors="replace")
    found = re.search(r"/.*/lib[nr]ccl\.so[.\d]*$", maps, re.M) or re.search(r"/.*/libtorch_cuda\.so$", maps, re.M)
    return Path(found[0]) if found else None


def setting_names() -> set[str]:
    """Empty where the library is not at hand."""
    names: set[str] = set()
    if library := loaded_library():
        with library.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES) + file.readline():
                names.update(map(bytes.decode, _NAME.findall(chunk)))
    return names
