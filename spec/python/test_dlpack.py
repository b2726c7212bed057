"""Buffers, and their export through DLPack."""

import ctypes
import struct
import sys
import types

import numpy
import pytest
from support import LOGGING, MIB, call, create_stream, python, run

import cumr

NAME, USED_NAME = b"dltensor_versioned", b"used_dltensor_versioned"
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = (1, 0), (2, 0), (3, 0), (13, 0)
IS_COPIED = 2
VALUES = [[0, 1, 2], [3, 4, 5]]
SHARED_KINDS = "Managed", "Pinned", "LegacyPinned"
NEEDS_NUMPY = pytest.mark.skipif(
    numpy.lib.NumpyVersion(numpy.__version__) < "2.1.0", reason="needs NumPy 2.1"
)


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


def consume(buffer, **options):
    capsule = ctypes.py_object(buffer.__dlpack__(max_version=(1, 0), **options))
    get_pointer = ctypes.pythonapi["PyCapsule_GetPointer"]
    get_pointer.restype = ctypes.POINTER(Tensor)
    tensor = get_pointer(capsule, NAME).contents
    ctypes.pythonapi.PyCapsule_SetName(capsule, USED_NAME)
    return tensor


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def matrix(script):
    """Gives a policy for a kind of memory, and a view of VALUES from it."""

    def make(kind):
        options = ", {}" if kind in ("Device", "Pinned") else ""
        policy = cumr.Policy(script(f"return cumr.{kind}MemoryResource:new(env.device{options})"))
        view = policy.allocate(24).view("float32", (2, 3))
        view.write(struct.pack("6f", *range(6)))
        return policy, view

    return make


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
    ("kind", "announced", "without_stream", "with_stream"),
    [
        ("Device", CUDA, CUDA, CUDA),
        ("Managed", CUDA, CUDA_MANAGED, CUDA),
        ("Pinned", CUDA_MANAGED, CPU, CUDA),
        ("LegacyPinned", CUDA_MANAGED, CPU, CUDA),
    ],
)
def test_the_tensors_device_suits_the_way_that_the_consumer_asks(
    matrix, kind, announced, without_stream, with_stream
):
    policy, view = matrix(kind)
    assert tuple(view.__dlpack_device__()) == announced
    assert (view.__dlpack_device__() != CPU) == (kind == "Device")  # PyTorch's test for a copy
    for options, device in (({}, without_stream), ({"stream": 1}, with_stream)):
        tensor = consume(view, **options)
        assert (tuple(tensor.device), tensor.data, tensor.flags) == (device, view.ptr, 0)
        tensor.deleter(ctypes.addressof(tensor))
    view.close()
    assert policy.stats().current_bytes == 0


@pytest.mark.parametrize(
    ("kind", "device"),
    [("Managed", device) for device in (CPU, CUDA, CUDA_MANAGED)]
    + [("Pinned", device) for device in (CPU, CUDA, CUDA_HOST)],
)
def test_a_consumer_may_name_any_device_that_reaches_the_memory(matrix, kind, device):
    _, view = matrix(kind)
    tensor = consume(view, dl_device=device, copy=False)
    assert (tuple(tensor.device), tensor.data) == (device, view.ptr)
    tensor.deleter(ctypes.addressof(tensor))


def test_a_copy_for_the_cpu_says_so_and_holds_no_buffer(matrix):
    policy, view = matrix("Device")
    tensor, content = consume(view, dl_device=CPU), view.read()
    view.close()
    assert policy.stats().current_bytes == 0
    assert (tuple(tensor.device), tensor.flags, tensor.shape[:2]) == (CPU, IS_COPIED, [2, 3])
    assert ctypes.string_at(tensor.data, 24) == content
    tensor.deleter(ctypes.addressof(tensor))


@pytest.mark.parametrize(("device", "stalls"), [(CPU, 1), (CUDA, 0)])
def test_only_a_consumer_on_the_cpu_waits_for_the_buffers_stream(matrix, device, stalls):
    _, view = matrix("Managed")
    before = call("sim_stalls", result=ctypes.c_size_t)
    assert call("sim_hold", 0, None) == 0
    tensor = consume(view, dl_device=device, stream=create_stream().value)
    after = call("sim_stalls", result=ctypes.c_size_t)
    call("sim_resume", 0, None)
    tensor.deleter(ctypes.addressof(tensor))
    assert after - before == stalls


def check_numpy(matrix):
    for kind in SHARED_KINDS:
        policy, view = matrix(kind)
        arrays = numpy.from_dlpack(view), numpy.from_dlpack(view, device="cpu", copy=False)
        copy = numpy.from_dlpack(view, copy=True)
        assert [array.ctypes.data for array in arrays] == [view.ptr] * 2
        view.write(struct.pack("f", 7))
        assert (arrays[0][0, 0], arrays[1][0, 0], copy.tolist()) == (7, 7, VALUES)
        view.close()
        assert policy.stats().current_bytes == 24
        del arrays
        assert policy.stats().current_bytes == 0

    _, view = matrix("Caching")
    assert numpy.from_dlpack(view, device="cpu").tolist() == VALUES
    assert numpy.from_dlpack(view.view("int8", (0, 5)), device="cpu").shape == (0, 5)


@NEEDS_NUMPY
def test_numpy_shares_what_the_cpu_can_reach_and_copies_the_rest(matrix):
    check_numpy(matrix)


@NEEDS_NUMPY
@pytest.mark.gpu
def test_numpy_does_so_with_the_drivers_memory(matrix):
    check_numpy(matrix)


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        (("uint8",), {"max_version": None}, "DLPack 1.0"),
        (("uint8",), {"copy": True}, "only to the CPU"),
        (("uint8",), {"dl_device": CPU, "copy": False}, "copy=False forbids"),
        (("uint8",), {"dl_device": (2, 1)}, r"not on \(2, 1\)"),
        (("uint8",), {"dl_device": CUDA_MANAGED}, r"not on \(13, 0\)"),
        (("float32", (3,)), {"dl_device": CPU}, "more elements"),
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


@pytest.mark.gpu("torch")
def test_pytorch_shares_managed_and_pinned_memory(matrix):
    import torch

    for kind in SHARED_KINDS:
        policy, view = matrix(kind)
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.from_dlpack(view)
            assert (tensor.data_ptr(), tensor.is_cuda) == (view.ptr, kind == "Managed")
            assert tensor.tolist() == torch.from_dlpack(view, device="cuda:0").tolist() == VALUES
            tensor += 7
            host = torch.from_dlpack(view, device="cpu", copy=False)  # it waits for this stream
        assert (host.data_ptr(), host.is_cpu, host[0, 0].item()) == (view.ptr, True, 7)
        view.close()
        assert policy.stats().current_bytes == 24
        del tensor, host
        assert policy.stats().current_bytes == 0

    _, view = matrix("Caching")
    copy = torch.from_dlpack(view, device="cpu")
    assert (copy.is_cpu, copy.tolist()) == (True, VALUES)


# What cumr uses of PyTorch, whose base class had no method "newer" before 2.16.
FAKE_TORCH = """
#include <cstdint>
namespace c10 {
enum class DeviceType : int8_t { CUDA = 1 };
struct Stream { DeviceType type; int8_t device; int64_t id; };
struct Allocator { virtual ~Allocator(); virtual void allocate() {} virtual void newer() {} };
Allocator::~Allocator() {}
namespace cuda {
struct CUDAStream { Stream own; void *stream() const; };
void *CUDAStream::stream() const { return (void *)own.id; }
}}
namespace at {
struct HostAllocator : c10::Allocator {
    int records = 0;
    virtual bool record_event(void *, void *, c10::Stream) { return !++records; }
    virtual int count() { return records; }
} allocator;
HostAllocator *getHostAllocator(c10::DeviceType) { return &allocator; }
}
extern "C" int copy(void *ptr, int64_t stream) {
    at::HostAllocator *allocator = at::getHostAllocator(c10::DeviceType::CUDA);
    allocator->record_event(ptr, nullptr, {c10::DeviceType::CUDA, 0, stream});
    return allocator->count();
}
"""

# It hands the same memory out again at once.
RECYCLING = """
local Base = cumr.Adaptor
local mr, kept = Base:new(cumr.%sMemoryResource:new(env.device%s)), nil
function mr:allocate(size, stream)
  if not kept then return Base.allocate(self, size, stream) end
  local ptr = kept
  kept = nil
  return cumr.Buffer.from_handle(ptr, size, { mr = self })
end
function mr:deallocate(ptr) kept = ptr end
return mr
"""


@pytest.fixture(scope="module")
def fake_torch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    (folder / "fake.cpp").write_text(FAKE_TORCH)
    assert run("c++", "-shared", "-fPIC", "fake.cpp", "-o", "fake.so", cwd=folder).stderr == ""
    return str(folder / "fake.so")


@pytest.fixture
def report_copy(fake_torch, monkeypatch):
    """Does what PyTorch does after it has queued a non_blocking copy."""
    monkeypatch.setitem(sys.modules, "torch._C", types.SimpleNamespace(__file__=fake_torch))
    return lambda ptr, stream: ctypes.CDLL(fake_torch).copy(ctypes.c_void_p(ptr), stream)


def stalls():
    return call("sim_stalls", result=ctypes.c_size_t)


@pytest.mark.parametrize("kind", ["Managed", "Pinned"])
@pytest.mark.parametrize(("offset", "waits"), [(0, True), (23, True), (24, False)])
def test_the_next_user_of_a_cpu_tensors_memory_waits_for_its_copies_and_no_others(
    script, report_copy, kind, offset, waits
):
    policy = cumr.Policy(script(RECYCLING % (kind, ", {}" if kind == "Pinned" else "")))
    stream = create_stream()
    with policy.allocate(24) as buffer:
        tensors = [consume(buffer, dl_device=CPU) for _ in range(2)]
    tensors[0].deleter(ctypes.addressof(tensors[0]))
    before, records = stalls(), report_copy(0, stream)
    assert call("sim_hold", 0, stream) == 0
    assert report_copy(tensors[1].data + offset, stream) == records + 1  # PyTorch still hears
    tensors[1].deleter(ctypes.addressof(tensors[1]))
    assert (stalls(), policy.stats().current_bytes) == (before, 0)
    policy.allocate(24).write(b"new")
    assert stalls() - before == waits
    call("sim_resume", 0, stream)


@pytest.mark.gpu("torch")
def test_a_cpu_tensor_may_be_dropped_under_its_copy_and_in_a_capture(script):
    import torch

    def filled(policy, value):
        return torch.from_dlpack(policy.allocate(MIB), device="cpu").fill_(value)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    copied = torch.zeros(MIB, dtype=torch.uint8, device="cuda")
    torch.cuda._sleep(1)  # loading a kernel waits for the device
    for kind in SHARED_KINDS:
        policy = cumr.Policy(script(RECYCLING % (kind, ", {}" if kind == "Pinned" else "")))
        tensor = filled(policy, 1)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(500_000_000)
            copied.copy_(tensor, non_blocking=True)
        del tensor
        assert kind == "Managed" or not stream.query()  # the driver may stage managed memory
        tensor = filled(policy, 2)
        stream.synchronize()
        assert copied.cpu().unique().tolist() == [1]

    with torch.cuda.stream(stream):
        copied.copy_(tensor, non_blocking=True)
    with torch.cuda.graph(graph):
        copied += 1
        del tensor
    graph.replay()
    assert (copied.cpu().unique().tolist(), policy.stats().current_bytes) == ([3], 0)


@pytest.mark.gpu("cupy")
def test_cupy_shares_managed_and_pinned_memory(matrix):
    import cupy

    for kind in SHARED_KINDS:
        policy, view = matrix(kind)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            array = cupy.from_dlpack(view)
            assert (array.data.ptr, (array + 0).tolist()) == (view.ptr, VALUES)
            assert kind == "Pinned" or array.tolist() == VALUES
            array += 7
            stream.synchronize()
        assert view.read(0, 4) == struct.pack("f", 7)
        view.close()
        assert policy.stats().current_bytes == 24
        del array
        assert policy.stats().current_bytes == 0
