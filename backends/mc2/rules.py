"""Whether MC2 is there, the shapes that it cannot run, and the settings that the others need."""

import importlib
import os
from collections.abc import Iterator
from typing import Any

from collbench.backends.discovery import npu_problem
from collbench.backends.hccl import limits as ascend_limits
from collbench.backends.hccl.limits import BUFFER_SETTING, USUAL_BUFFER_MB
from collbench.backends.shape_rules import Situation, at_most, one_of, within

_HIERARCHY = {"HCCL_INTRA_PCIE_ENABLE": "1", "HCCL_INTRA_ROCE_ENABLE": "0"}
_SETTINGS = (BUFFER_SETTING, *_HIERARCHY)


def probe() -> dict[str, Any]:
    if problem := npu_problem():
        return {"npu_problem": problem}
    torch_npu = importlib.import_module("torch_npu")
    return {
        "npu_model": torch_npu.npu.get_device_name(0),
        "torch_npu": torch_npu.__version__,
        "mc2_forms": [form for form in ("", ascend_limits.V2) if hasattr(torch_npu, ascend_limits.DISPATCH + form)],
        "hccl_settings": {name: os.environ[name] for name in _SETTINGS if name in os.environ},
    }


def absence(library: str, installed: dict[str, Any]) -> str | None:
    if problem := installed.get("npu_problem"):
        return str(problem)
    if not installed["mc2_forms"]:
        return f"this torch_npu has no {ascend_limits.DISPATCH}"
    if not ascend_limits.chip_family(installed["npu_model"]):
        return f"it needs an Atlas A2 or A3, not {installed['npu_model']}"
    return None if library == "hccl" else f"it needs NPUs and HCCL, not {library}"


def _target(at: Situation) -> tuple[str, bool]:
    """The chip, and whether the operators are the v2 forms."""
    return ascend_limits.chip_family(at.installed["npu_model"]) or "", ascend_limits.V2 in at.installed["mc2_forms"]


def rules(at: Situation) -> Iterator[str]:
    shape, (family, v2) = at.shape, _target(at)
    release = ascend_limits.release_of(at.installed["torch_npu"])
    limits = ascend_limits.moe_limits(family, v2, release)
    where = f" on {family}"
    if not v2:
        where += " without the v2 operators"
    elif limits != ascend_limits.moe_limits(family, v2, ascend_limits.NEWEST_RELEASE):
        where += f" with torch_npu {at.installed['torch_npu']}"
    if at.fp8:
        yield "it has no FP8 dispatch"
    if at.mode != "isolated":
        yield "its dispatch and combine must be called in turn, which only --mode isolated does"
    if isinstance(limits.ranks, range):
        yield from within(f"the ranks of a group{where}", at.ranks, limits.ranks)
    else:
        yield from one_of(f"the ranks of a group{where}", at.ranks, limits.ranks)
    yield from within(f"--hidden{where}", shape.hidden, limits.hidden)
    yield from at_most(f"--tokens{where}", shape.tokens, limits.most_tokens)
    yield from at_most(f"--topk{where}", shape.topk, limits.most_topk)
    yield from at_most(f"--experts{where}", shape.slots, limits.most_experts)
    yield from at_most(f"the experts on a rank{where}", shape.slots // at.ranks, limits.most_local_experts)
    chosen = at.installed["hccl_settings"] | at.varied
    hierarchy = _HIERARCHY.items() <= chosen.items()
    if family == ascend_limits.A2 and not ascend_limits.takes_comm_alg(v2, release) and hierarchy:
        yield f"{' and '.join(_HIERARCHY)} choose a route whose bytes collbench cannot count: unset them"
    needed, given = ascend_limits.moe_buffer_mb(shape, at.ranks, family, v2), chosen.get(BUFFER_SETTING)
    if given is not None and not (given.isdecimal() and int(given) >= needed):
        yield f"{BUFFER_SETTING} must be at least {needed} for this shape, not {given}; unset, it is chosen to fit"


def settings(at: Situation) -> dict[str, str]:
    needed = ascend_limits.moe_buffer_mb(at.shape, at.ranks, *_target(at))
    chosen = BUFFER_SETTING in at.installed["hccl_settings"] | at.varied
    return {} if chosen or needed <= USUAL_BUFFER_MB else {BUFFER_SETTING: str(needed)}
