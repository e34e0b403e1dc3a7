"""A library's error, cut down to its cause."""

import os
import re

from collbench.core.privacy import redact

_LONGEST_CAUSE = 400


def cause(text: str) -> str:
    """torch wraps NCCL's own words in a generic message, and both torch and gloo add source positions."""
    lines = [line.strip() for line in redact(text, os.environ).splitlines() if line.strip()] or [""]
    marks = [place for place, line in enumerate(lines[:-1]) if line.endswith("Last error:")]
    line = lines[marks[0] + 1] if marks else lines[0]
    line = re.sub(r"\[(?:enforce fail at )?\S+\.(?:cc|cpp|h):\d+\] |\[rank\d+\]: ", "", line)
    return line.split(". This is typically caused by")[0][:_LONGEST_CAUSE]
