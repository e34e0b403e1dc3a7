"""Runs collbench beside the stand-in for torch_npu, which is in the folder `ascend`."""

import os
import sys
from pathlib import Path

import pytest

from support.commands import CHECKOUT, TESTS, collbench

SCHEMAS = CHECKOUT.parent / "shared/data/ascend/op-schemas.txt"
_PATH = [str(TESTS / "support/ascend"), str(TESTS), os.environ.get("PYTHONPATH")]
ASCEND = {"PYTHONPATH": os.pathsep.join(filter(None, _PATH))}


def torch_npu_wheel():
    return next(Path(sys.prefix).glob("torch-npu/torch_npu-*.whl"), None)


def need_mc2():
    if not SCHEMAS.exists():
        pytest.skip(f"needs the MC2 operators' schemas in {SCHEMAS}")
    if not torch_npu_wheel():
        pytest.skip("needs the torch-npu wheel, which `make test-all` downloads")


def on_ascend(arguments, expect=0, **env):
    return collbench(arguments, expect, env=ASCEND | env)
