"""Buffers, and their export through DLPack."""

import ctypes
import struct

import pytest
from support import LOGGING, python

import cumr

NAME, USED_NAME = b"dltensor_versioned", b"used_dltensor_versioned"


class Tensor(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


def consume(buffer):
    capsule = ctypes.py_object(buffer.__dlpack__(max_version=(1, 0)))
    get_pointer = ctypes.pythonapi["PyCapsule_GetPointer"]
    get_pointer.restype = ctypes.POINTER(Tensor)
    tensor = get_pointer(capsule, NAME).contents
    ctypes.pythonapi.PyCapsule_SetName(capsule, USED_NAME)
    return tensor


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def test_a_buffer_is_written_and_read_within_its_bounds():
    with cumr.Policy().allocate(8) as buffer:
        buffer.write(b"abcdefgh")
        buffer.write(bytearray(b"\0Y"), 6)
        assert (buffer.read(), buffer.read(5), buffer.read(1, 2)) == (b"abcdef\0Y", b"f\0Y", b"bc")
        for action in (lambda: buffer.write(b"xx", 7), lambda: buffer.read(0, 1 << 50)):
            with pytest.raises(cumr.Error, match="8"):
                action()
    with pytest.raises(ValueError, match="closed"):
        buffer.read()


def test_a_consumer_gets_the_layout_and_its_deleter_reaches_the_script(script, log):
    with cumr.Policy(script(LOGGING), settings={"log": log}).allocate(24) as buffer:
        tensor = consume(buffer.view("float32", (2, 3)))
        assert (tensor.data, tensor.shape[: tensor.ndim]) == (buffer.ptr, [2, 3])
    assert list(tensor.dtype) == [2, 32, 1, 0]
    assert log.read_text() == "allocate 24\n"
    tensor.deleter(ctypes.addressof(tensor))
    assert log.read_text() == "allocate 24\ndeallocate 24\n"


def test_a_capsule_that_nobody_takes_releases_the_buffer(script, log):
    policy = cumr.Policy(script(LOGGING), settings={"log": log})
    capsule = policy.allocate(24).__dlpack__(max_version=(1, 0))
    assert log.read_text() == "allocate 24\n"
    del capsule
    assert log.read_text() == "allocate 24\ndeallocate 24\n"


@pytest.mark.parametrize(
    ("kind", "device"), [("Device", (2, 0)), ("Pinned", (3, 0)), ("Managed", (13, 0))]
)
def test_the_device_is_the_tensors(script, kind, device):
    buffer = cumr.Policy(
        script(f"return cumr.{kind}MemoryResource:new(env.device, {{}})")
    ).allocate(8)
    tensor = consume(buffer)
    assert buffer.__dlpack_device__() == tuple(tensor.device) == device
    tensor.deleter(ctypes.addressof(tensor))


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        (("uint8",), {"max_version": None}, "DLPack 1.0"),
        (("uint8",), {"copy": True}, "no copy"),
        (("uint8",), {"dl_device": (1, 0)}, "no copy"),
        (("float128",), {}, "unknown dtype"),
        (("float32", (3,)), {}, "more elements"),
    ],
)
def test_an_export_that_cannot_be_made_is_a_buffer_error(layout, options, message):
    policy = cumr.Policy()
    with policy.allocate(8) as buffer, buffer.view(*layout) as view:
        pytest.raises(BufferError, view.__dlpack__, **{"max_version": (1, 0)} | options).match(
            message
        )
    assert policy.stats().current_bytes == 0


def test_an_exit_with_live_capsules_and_buffers_is_quiet_and_reaches_the_script(script, log):
    code = """
import sys, cumr
policy = cumr.Policy(sys.argv[1], settings={"log": sys.argv[2]})
# What sys has is dropped after cumr's modules are gone.
sys.late = policy.allocate(1), policy.allocate(2).__dlpack__(max_version=(1, 0)), cumr
"""
    result = python(code, script(LOGGING), log)
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(log.read_text().splitlines()[2:]) == ["deallocate 1", "deallocate 2"]


@pytest.mark.gpu("torch", "cupy")
def test_pytorch_and_cupy_read_a_buffer_and_the_last_to_drop_it_reaches_the_script(script, log):
    import cupy
    import torch

    policy = cumr.Policy(script(LOGGING), settings={"log": log})
    for first in (0, 1):
        log.write_text("")
        with policy.allocate(24) as buffer, buffer.view("float32", (2, 3)) as view:
            buffer.write(struct.pack("6f", *range(6)))
            with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
                arrays = [torch.from_dlpack(view), cupy.from_dlpack(view)]
            assert arrays[0].data_ptr() == arrays[1].data.ptr == buffer.ptr
        assert arrays[0].tolist() == arrays[1].tolist() == [[0, 1, 2], [3, 4, 5]]
        del arrays[first]
        assert log.read_text() == "allocate 24\n"
        arrays.clear()
        assert log.read_text() == "allocate 24\ndeallocate 24\n"
