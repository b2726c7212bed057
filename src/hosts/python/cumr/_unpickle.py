"""Reads a pickle of plain data, and refuses any other."""

import io
import pickle
import struct
from typing import Any, ClassVar, NoReturn

# Those that build numbers, text, lists, tuples and dictionaries. None of them calls anything.
_PLAIN = """
    PROTO FRAME STOP MARK POP POP_MARK NONE NEWTRUE NEWFALSE INT BININT BININT1 BININT2 LONG LONG1
    LONG4 FLOAT BINFLOAT UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES
    EMPTY_LIST LIST APPEND APPENDS EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 EMPTY_DICT DICT SETITEM
    SETITEMS PUT BINPUT LONG_BINPUT MEMOIZE GET BINGET LONG_BINGET
"""
_NAMING = "GLOBAL STACK_GLOBAL"  # these only get as far as find_class, which says what they name
_ALLOWED = {getattr(pickle, name)[0] for name in (_PLAIN + _NAMING).split()}


def _refuse(_unpickler: object) -> NoReturn:
    raise pickle.UnpicklingError("it is not a pickle of plain data")


class _Unpickler(pickle._Unpickler):
    """The one in Python: C's cannot refuse an opcode, and one bad index makes it take 64 GiB."""

    dispatch: ClassVar[dict[int, Any]] = {
        code: pickle._Unpickler.dispatch[code] if code in _ALLOWED else _refuse
        for code in range(256)
    }

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"it names code ({module[:80]}.{name[:80]}), which cumr never runs"
        )


def loads(content: bytes) -> object:
    """Raises ValueError for anything but plain data."""
    try:
        return _Unpickler(io.BytesIO(content)).load()
    except pickle.UnpicklingError as error:
        raise ValueError(str(error)) from None
    except (EOFError, LookupError, AttributeError, TypeError, OverflowError, struct.error):
        raise ValueError("it is cut short or damaged") from None
