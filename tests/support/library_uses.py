"""Finds what source code asks of torch, cuda.bindings and pynvml, and holds it to the installed libraries."""

import ast
import builtins
import functools
import importlib
import inspect
import re
import sys
from contextlib import suppress

LIBRARIES = ("torch", "cuda", "pynvml")
# Ours that call their first argument with the rest, after this many of their own.
FORWARDERS = {"query": 0, "ask": 1}
UNKNOWN = object()


def parameters(function):
    """A signature for each overload; none for C code that tells none. pybind11 tells it in the docstring."""
    with suppress(TypeError, ValueError):
        return [inspect.signature(function)]
    function = function.__init__ if inspect.isclass(function) else function
    signatures = []
    for listed in re.findall(r"^(?:\d+\. )?\w+\((self: .*)\) -> ", function.__doc__ or "", re.MULTILINE):
        while (flat := re.sub(r"\([^()]*\)|\[[^][]*\]|<[^<>]*>", "", listed)) != listed:
            listed = flat
        names = [each.partition(":")[0] + "=0" * ("=" in each) for each in listed.split(", ")]
        names = names[1:] if function.__name__ == "__init__" else names
        signatures.append(inspect.signature(eval(f"lambda {', '.join(names)}: 0")))
    return signatures


def mismatch(function, count, keywords, whole=True):
    """Why the function would refuse such a call, or None."""
    reasons = []
    for signature in parameters(function):
        try:
            (signature.bind if whole else signature.bind_partial)(*[None] * count, **dict.fromkeys(keywords))
            return None
        except TypeError as error:
            reasons.append(str(error))
    return reasons[0] if reasons else None


def imported(tree):
    """Each name that a module imports, with what it stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for each in node.names:
                yield (each.asname, each.name) if each.asname else (each.name.partition(".")[0],) * 2
        elif isinstance(node, ast.ImportFrom):
            yield from ((each.asname or each.name, f"{node.module}.{each.name}") for each in node.names)


def load(path):
    with suppress(ImportError):
        return importlib.import_module(path)
    owner, _, name = path.rpartition(".")
    return getattr(importlib.import_module(owner), name)


@functools.cache
def defined_in(source):
    """The attributes that this source, or the standard library that it uses, can account for."""
    tree, names = ast.parse(source), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        if isinstance(node, ast.ClassDef | ast.Module):
            stored = (
                each for line in node.body if isinstance(line, ast.Assign | ast.AnnAssign) for each in ast.walk(line)
            )
            names |= {each.id for each in stored if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
    paths = {path for _, path in imported(tree) if path.partition(".")[0] in sys.stdlib_module_names}
    for owner in (builtins, *map(load, paths)):
        names.update(dir(owner))
        for kind in vars(owner).values() if inspect.ismodule(owner) else ():
            names.update(dir(kind) if inspect.isclass(kind) else ())
    return names


class Uses:
    """One module's uses.

    A value is followed from its import through attributes, assignments, constructors and return annotations. An
    instance stands as its class. Where that fails, as with `Any`, the attribute must be one of `own_names`, or
    belong to one of the classes in `handed_out`. With no `own_names`, such values are passed over.
    """

    def __init__(self, source, aliases, handed_out=(), own_names=None):
        self.tree = ast.parse(source)
        self.handed_out, self.own_names = handed_out, own_names
        self.checked, self.problems = set(), []
        self.known = dict(aliases)
        for name, path in imported(self.tree):
            if path.partition(".")[0] in LIBRARIES:
                try:
                    self.known[name] = load(path)
                except (ImportError, AttributeError) as error:
                    self.problems.append(f"import {path}: {error}")
        self._visit(self.tree, self.known)

    def _visit(self, node, known):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            given = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            known = {name: value for name, value in known.items() if name not in given}
        for child in ast.iter_child_nodes(node):
            self._visit(child, known)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            known[node.targets[0].id] = self._value(node.value, known)
        elif isinstance(node, ast.withitem) and isinstance(node.optional_vars, ast.Name):
            made = self._value(node.context_expr, known)
            known[node.optional_vars.id] = made if made in self.handed_out else UNKNOWN
        elif isinstance(node, ast.Attribute):
            self._check_attribute(node, node.value, node.attr, known)
        elif isinstance(node, ast.Call):
            self._check_call(node, known)

    def _value(self, node, known):
        if isinstance(node, ast.Call):
            function = self._value(node.func, known)
            made = function if inspect.isclass(function) else getattr(function, "__annotations__", {}).get("return")
            return made if inspect.isclass(made) and made.__module__.partition(".")[0] in LIBRARIES else UNKNOWN
        if (value := known.get(ast.unparse(node), UNKNOWN)) is UNKNOWN and isinstance(node, ast.Attribute):
            owner = self._value(node.value, known)
            value = UNKNOWN if owner is UNKNOWN else getattr(owner, node.attr, UNKNOWN)
            # What a property or a field holds is not known before there is an instance.
            return UNKNOWN if value is None or inspect.isdatadescriptor(value) else value
        return value

    def _owners(self, receiver, name, known):
        """The real things that may have this attribute; None where it is not the libraries' at all."""
        if (owner := self._value(receiver, known)) is not UNKNOWN:
            return [owner] if hasattr(owner, name) or name in getattr(owner, "__annotations__", ()) else []
        if self.own_names is None:
            return None
        owners = [kind for kind in self.handed_out if hasattr(kind, name)]
        return owners if owners or name not in self.own_names else None

    def _check_attribute(self, node, receiver, name, known):
        if (owners := self._owners(receiver, name, known)) == []:
            self.problems.append(f"line {node.lineno}: {ast.unparse(receiver)} has no {name}")
        elif owners:
            self.checked.add(name)

    def _check_call(self, call, known):
        target, arguments, name = call.func, call.args, ast.unparse(call.func).rpartition(".")[2]
        if name in ("getattr", "hasattr") and isinstance(arguments[1], ast.Constant):
            if self._value(arguments[0], known) is not UNKNOWN:
                self._check_attribute(call, arguments[0], arguments[1].value, known)
            return
        count, forwarded = 0, name in FORWARDERS and arguments and self._value(arguments[0], known) is not UNKNOWN
        if forwarded:
            target, arguments, count = arguments[0], arguments[1:], FORWARDERS[name]
        count += sum(not isinstance(each, ast.Starred) for each in arguments)
        spread = [each.value for each in call.keywords if not each.arg]
        keywords = [each.arg for each in call.keywords if each.arg]
        for literal in (node for each in spread for node in ast.walk(each) if isinstance(node, ast.Dict)):
            keywords += [key.value for key in literal.keys if isinstance(key, ast.Constant)]
        whole = not spread and not any(isinstance(each, ast.Starred) for each in arguments)
        reasons = [
            mismatch(function, count + bound, keywords, whole) for function, bound in self._callees(target, known)
        ]
        if reasons and all(reasons):
            self.problems.append(f"line {call.lineno}: {ast.unparse(target)}: {reasons[0]}")

    def _callees(self, target, known):
        """Each function that may be meant, and whether it takes `self`."""
        if not isinstance(target, ast.Attribute):
            return [] if (function := self._value(target, known)) is UNKNOWN else [(function, False)]
        if self._value(target.value, known) is UNKNOWN and target.attr in (self.own_names or ()):
            return []  # it may be ours by the same name; if not, the stand-in holds the call to the real signature
        callees = []
        for owner in self._owners(target.value, target.attr, known) or ():
            static = inspect.getattr_static(owner, target.attr, None)
            bound = inspect.isclass(owner) and not isinstance(static, staticmethod | classmethod | type)
            callees.append((getattr(owner, target.attr, None), bound))
        return [each for each in callees if callable(each[0])]
