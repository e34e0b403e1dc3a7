"""Whether DeepEP is there, and in a form that the adapters can call."""

import importlib
import inspect
import re
from collections.abc import Callable

from collbench.backends.discovery import LibraryProbe, import_problem

V2_CLASSES = ("EPBuffer", "ElasticBuffer")
INSTALL = "build it from github.com/deepseek-ai/DeepEP"


def probe() -> LibraryProbe:
    from importlib import metadata  # every command loads this module, and that would slow the quickest by a tenth

    if problem := import_problem("deep_ep", INSTALL):
        return LibraryProbe(f"deep_ep {problem}")
    deep_ep = importlib.import_module("deep_ep")
    classes = [name for name in ("Buffer", *V2_CLASSES) if _is_callable_by_adapters(getattr(deep_ep, name, None))]
    if not classes:
        where = next(iter(getattr(deep_ep, "__path__", ())), None) or deep_ep.__file__
        return LibraryProbe(f"deep_ep at {where} is not DeepEP 1.2 or later: {INSTALL}")
    stated = [getattr(deep_ep, "__version__", None), *(each.version for each in metadata.distributions(name="deep_ep"))]
    version = next((text for text in map(str, stated) if re.match(r"\d+\.\d", text)), None)
    if not version:
        return LibraryProbe("deep_ep states no version, so its limits are unknown: install it with pip")
    return LibraryProbe(version=version, features=classes)


def unusable_without(*classes: str) -> Callable[[str, LibraryProbe], str | None]:
    def unusable(backend: str, installed: LibraryProbe) -> str | None:
        if set(classes).isdisjoint(installed.features):
            return f"deep_ep {installed.version} has no {' or '.join(classes)}"
        return None if backend == "nccl" else f"it needs GPUs and NCCL, not {backend}"

    return unusable


def _is_callable_by_adapters(kind: object) -> bool:
    """Older releases, and other packages of the same name, cannot release a buffer on request."""
    return inspect.isclass(kind) and "explicitly_destroy" in inspect.signature(kind.__init__).parameters
