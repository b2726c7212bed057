"""Installs cumr as soon as PyTorch is imported. The launcher puts this folder on PYTHONPATH.

Every Python below the launcher runs this, also an old one of another environment. So it keeps to
the syntax of Python 3.6, and imports nothing at the start that a program's own module could shadow.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_LAUNCH = os.environ.get("CUMR_TORCH_LAUNCH")


def _install() -> None:
    import importlib.util
    import json

    launch = json.loads(_LAUNCH or "")
    found = importlib.util.find_spec("cumr")
    if found is None or found.origin in (None, "namespace"):
        if sys.prefix != launch["prefix"]:
            return
        # The launcher found it by a path that the program has not, such as the current folder.
        sys.path.append(os.path.normpath(os.path.join(_FOLDER, "../../..")))
    import cumr.torch

    cumr.torch.install(launch["policy"], settings=launch["settings"] or None)


class _Finder:
    """Finds PyTorch by the other finders, and gives it a _Loader."""

    is_searching = False  # another finder may ask all finders, as this one does
    failure = None  # type: Exception | None

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "torch" or self.is_searching:
            return None
        import importlib.util

        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        # A program that caught the failure must not get PyTorch without cumr at its next try.
        if _finder.failure:
            raise _finder.failure
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            _install()
        except Exception as error:
            _finder.failure = error
            for name in list(sys.modules):
                if name.startswith("torch."):  # or `from torch.nn import ...` would not come here
                    del sys.modules[name]
            raise
        if _finder in sys.meta_path:
            sys.meta_path.remove(_finder)


def _run_shadowed_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this


_finder = _Finder()
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
if _LAUNCH and "torch" in sys.modules:  # by a .pth file
    try:
        _install()
    except Exception as error:
        raise SystemExit(error) from error  # Python would go on after any other
elif _LAUNCH:
    sys.meta_path.insert(0, _finder)
_run_shadowed_sitecustomize()
