"""Appends each of NVML's answers to nvml.jsonl, in the form of data/gpu/nvml.json. Installed by importing it."""

import ctypes
import inspect
import json
from pathlib import Path

import pynvml

FILE = Path("nvml.jsonl").absolute()


def plain(value):
    value = getattr(value, "_obj", value)  # passed by reference, and filled in
    if isinstance(value, ctypes.Structure | ctypes.Union):
        return {name: plain(getattr(value, name)) for name, *_ in value._fields_}
    if isinstance(value, ctypes.Array | list | tuple):
        return list(map(plain, value))
    if isinstance(value, ctypes._SimpleCData):
        return value.value
    return "handle" if isinstance(value, ctypes._Pointer) else value


def recording(name, function):
    def call(*arguments, **options):
        try:
            value = function(*arguments, **options)
            answer = {"type": type(value).__name__, "value": plain(value)}
            return value
        except Exception as error:
            answer = {"error": type(error).__name__, "code": getattr(error, "value", None)}
            raise
        finally:
            with FILE.open("a") as file:
                print(json.dumps({"call": name, "arguments": plain(arguments), **answer}, default=repr), file=file)

    return call


for name, function in inspect.getmembers(pynvml, callable):
    if name.startswith(("nvmlDevice", "nvmlSystem")):
        setattr(pynvml, name, recording(name, function))
