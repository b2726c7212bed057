"""The installed package's public names, against api/python.txt."""

import inspect
import re
import sys

from support import ROOT, run

import cumr

PROTOCOLS = {"__enter__", "__exit__", "__dlpack__", "__dlpack_device__"}


def function_line(name, function):
    """Without the annotations, which each version of Python prints in its own way."""
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return f"{name}{inspect.Signature(bare)}"


def class_lines(name, value):
    bases = ", ".join(base.__name__ for base in value.__bases__)
    yield f"class {name}({bases})"
    fields = list(getattr(value, "__dataclass_fields__", ()))
    yield from (f"{name}.{field}: field {place}" for place, field in enumerate(fields))
    for key, member in vars(value).items():
        is_constructor = key == "__init__" and not fields
        if key in fields or (key.startswith("_") and key not in PROTOCOLS and not is_constructor):
            continue
        path = f"{name}.{key}"
        yield function_line(path, member) if callable(member) else path


def module_lines(module):
    yield f"import {module.__name__}"
    for key in module.__all__:
        name, value = f"{module.__name__}.{key}", getattr(module, key)
        if inspect.isclass(value):
            yield from class_lines(name, value)
        else:
            yield function_line(name, value)


def command_lines(*words):
    text = run(sys.executable, "-m", *words, "--help").stdout
    command = " ".join(("python -m", *words))
    yield from (f"{command} {flag}" for flag in re.findall(r"--[\w-]+", text))
    if choices := re.search(r"{(.*?)}", text):
        for word in choices[1].split(","):
            yield from command_lines(*words, word)


def public_lines():
    modules = [
        value for key, value in vars(cumr).items() if inspect.ismodule(value) and key[0] != "_"
    ]
    lines = {line for module in (cumr, *modules) for line in module_lines(module)}
    lines.update(command_lines("cumr"), command_lines("cumr.torch"))
    if hasattr(cumr, "__version__"):
        lines.add("cumr.__version__")
    return lines


def test_the_public_names_and_their_signatures_are_those_in_the_list():
    listed, found = set((ROOT / "api/python.txt").read_text().splitlines()), public_lines()
    gone, new = "\n".join(sorted(listed - found)), "\n".join(sorted(found - listed))
    assert not gone, f"gone or changed; see docs/install.md#what-is-stable:\n{gone}"
    assert not new, f"if these are meant to be public, add them to api/python.txt:\n{new}"
