"""Whether DeepEP is there, and in a form that the adapters can call."""

import importlib
import inspect
import re
from collections.abc import Callable
from importlib import metadata
from typing import Any

from collbench.backends.discovery import import_problem

V2_CLASSES = ("EPBuffer", "ElasticBuffer")
INSTALL = "build it from github.com/deepseek-ai/DeepEP"


def probe() -> dict[str, Any]:
    if problem := import_problem("deep_ep", INSTALL):
        return {"deep_ep_problem": problem}
    deep_ep = importlib.import_module("deep_ep")
    classes = [name for name in ("Buffer", *V2_CLASSES) if _is_callable_by_adapters(getattr(deep_ep, name, None))]
    if not classes:
        where = next(iter(getattr(deep_ep, "__path__", ())), None) or deep_ep.__file__
        return {"deep_ep_problem": f"at {where} is not DeepEP 1.2 or later: {INSTALL}"}
    stated = [getattr(deep_ep, "__version__", None), *(each.version for each in metadata.distributions(name="deep_ep"))]
    version = next((text for text in map(str, stated) if re.match(r"\d+\.\d", text)), None)
    if not version:
        return {"deep_ep_problem": "states no version, so its limits are unknown: install it with pip"}
    return {"versions": {"deep_ep": version}, "deep_ep_classes": classes}


def disagreement(probes: list[dict[str, Any]]) -> dict[str, str]:
    """Ranks with different kernels would hang each other."""
    versions = sorted({each["versions"]["deep_ep"] for each in probes if "deep_ep_classes" in each})
    return {"deep_ep_problem": f"differs between hosts: {', '.join(versions)}"} if len(versions) > 1 else {}


def absence_of(*classes: str) -> Callable[[str, dict[str, Any]], str | None]:
    def absence(library: str, installed: dict[str, Any]) -> str | None:
        if problem := installed.get("deep_ep_problem"):
            return f"deep_ep {problem}"
        if set(classes).isdisjoint(installed["deep_ep_classes"]):
            return f"deep_ep {installed['versions']['deep_ep']} has no {' or '.join(classes)}"
        return None if library == "nccl" else f"it needs GPUs and NCCL, not {library}"

    return absence


def _is_callable_by_adapters(kind: object) -> bool:
    """Older releases, and other packages of the same name, cannot release a buffer on request."""
    return inspect.isclass(kind) and "explicitly_destroy" in inspect.signature(kind.__init__).parameters
