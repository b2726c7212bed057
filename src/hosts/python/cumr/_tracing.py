"""What traces and failure reports need of Python."""

import atexit
import os
import sys
from ctypes import c_char_p, pythonapi

from . import _native

_report_failures = _native._checked("report_failures", c_char_p)

# In the order of native/frames.c. Python 3.10 has no function for a frame's instruction.
_FUNCTIONS = """
    PyGILState_GetThisThreadState PyGILState_Ensure PyGILState_Release PyThreadState_GetFrame
    PyFrame_GetBack PyFrame_GetCode Py_IncRef Py_DecRef PyObject_GetAttrString
    PyUnicode_AsEncodedString PyBytes_AsString PyErr_Clear
"""


def _bind_frames() -> None:
    is_quick = sys.version_info >= (3, 11)
    position = "PyFrame_GetLasti" if is_quick else "PyFrame_GetLineNumber"
    functions = _native.addresses_of(pythonapi, *_FUNCTIONS.split(), position, "PyCode_Addr2Line")
    if not is_quick:
        functions[-1] = None
    _native.library.cumr_python_bind_frames(functions)
    atexit.register(_native.library.cumr_python_unbind_frames)


_bind_frames()


def report_failures(path: str | os.PathLike[str] | None) -> None:
    """Has each request that fails for good write a report to that file. None ends that."""
    _report_failures(None if path is None else _native.as_text(os.fspath(path), "path"))
