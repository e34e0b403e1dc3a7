"""Prints what the GPU stand-in offers that the real libraries do not. Run as a program, since it installs it."""

import importlib
import inspect
import json
import sys

import pynvml
import torch
from cuda.bindings import driver

from support.library_uses import mismatch, parameters


def differences(name, real, fake):
    if not inspect.isclass(fake):
        return
    for method, function in inspect.getmembers(fake, inspect.isfunction):
        theirs, own = (real, 0) if method == "__init__" else (getattr(real, method, None), 1)
        if theirs and parameters(theirs) and (method == "__init__" or not method.startswith("__")):
            names = [
                each.name
                for each in parameters(function)[0].parameters.values()
                if each.kind is each.POSITIONAL_OR_KEYWORD
            ]
            if reason := mismatch(theirs, own, names[1:], whole=False):
                yield f"{name}.{method}: {reason}"


def main():
    owners = [torch, torch.cuda, torch.distributed, torch.profiler, torch.Tensor, driver, pynvml]
    before = [{name: inspect.getattr_static(owner, name, None) for name in dir(owner)} for owner in owners]
    importlib.import_module(sys.argv[1])
    replaced, problems = [], []
    for owner, real in zip(owners, before, strict=True):
        for name, fake in vars(owner).items():
            if name not in real and not inspect.ismodule(fake):
                problems.append(f"{owner.__name__} has no {name}")
            elif name in real and fake is not real[name]:
                replaced.append(name)
                problems += differences(f"{owner.__name__}.{name}", real[name], fake)
    print(json.dumps({"replaced": replaced, "problems": problems}))


if __name__ == "__main__":
    main()
