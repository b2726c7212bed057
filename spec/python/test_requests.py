"""The requests of CuPy and of a MemPool, on the simulator, where a stream can be held back."""

import contextlib
import ctypes
from ctypes import c_int, c_size_t, c_void_p

import pytest
from support import LOGGING, MIB, ROOT, ROUTING, TRAINING, call, create_stream

import cumr
from cumr import _native

Allocate = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)
Free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)


def allocate(policy, size, stream):
    ptr = c_void_p()
    _native.allocate(policy._instance, size, 0, stream, ptr)
    return ptr.value


def queue_fill(ptr, stream):
    buffer = c_void_p()
    arguments = c_void_p(ptr), c_size_t(MIB), None, None, stream, ctypes.byref(buffer)
    assert call("buffer_from_handle", *arguments) == 0
    assert call("buffer_fill", buffer, b"x", c_size_t(1), stream) == 0
    assert call("buffer_release", buffer) == 0


class Graph:
    """Captures as a framework does: its kernels use bare pointers."""

    def __init__(self):
        self.stream, self.graph = c_void_p(), c_void_p()
        assert call("stream_create", 0, ctypes.byref(self.stream)) == 0
        self.handle = c_void_p(call("stream_handle", self.stream, result=c_void_p))

    @contextlib.contextmanager
    def capture(self):
        assert call("stream_begin_capture", self.stream, ctypes.byref(self.graph)) == 0
        try:
            yield
        finally:
            assert call("graph_end_capture", self.graph) == 0

    def replay_and_close(self):
        assert call("graph_launch", self.graph, self.handle) == 0
        assert call("stream_sync", self.stream) == 0
        call("graph_release", self.graph)
        call("poll")


BY_SIZE, PRESSURE = ROOT / "examples/by_size.lua", ROOT / "examples/pressure.lua"
OVERRIDE = """
local Base = cumr.CachingMemoryResource
local mr, other = Base:new(env.device), Base:new(env.device)
local slab = assert(other:allocate(16 << 20))
local kept = assert(mr:allocate(8 << 20)):detach()
function mr:allocate(size, stream) %s end
return mr
"""
SPILLING = """
local mr = cumr.CachingMemoryResource:new(env.device, { limit = "4MiB" })
local managed = cumr.ManagedMemoryResource:new(env.device)
function mr:on_exhausted(size, stream) return managed:allocate(size, stream) end
return mr
"""
SAFE_IN_A_GRAPH = {
    "no-script": (None, {}),
    "quota": (TRAINING, {"limit": "1GiB"}),
    "overrides": (LOGGING, {"log": "/dev/null"}),
    "not-routed": (BY_SIZE, {"threshold": "4MiB"}),
    "not-spilled": (PRESSURE, {"limit": "64MiB"}),
    "another-cache": (OVERRIDE % "return other:allocate(size, stream)", {}),
    "padded": (
        OVERRIDE % "local b <close> = other:allocate(2 * size, stream) return b:slice(256, size)",
        {},
    ),
}
UNSAFE_IN_A_GRAPH = {
    "no-cache": ("return cumr.VirtualMemoryResource:new(env.device)", {}),
    "routed": (ROUTING, {}),
    "spilled": (SPILLING, {}),
    "old-slab": (OVERRIDE % "return slab:slice(0, size)", {}),
    "new-slab": (OVERRIDE % "slab = other:allocate(size, stream) return slab:slice(0, size)", {}),
    "recycled": (
        OVERRIDE % "self.allocate = nil return cumr.Buffer.from_handle(kept, size, { mr = self })",
        {},
    ),
    "other-stream": (OVERRIDE % "return Base.allocate(self, size)", {}),
}


def each_policy(cases):
    return pytest.mark.parametrize("policy", cases.values(), ids=cases, indirect=True)


@pytest.fixture(params=[True, False], ids=["stats", "no-stats"])
def has_stats(request):
    return request.param


@pytest.fixture
def policy(request, has_stats, script, capfd):
    source, settings = request.param
    path = script(source) if isinstance(source, str) else source
    violations = call("sim_violations", result=c_size_t)
    with cumr.Policy(path, settings=settings, stats=has_stats) as loaded:
        yield loaded
    assert call("sim_violations", result=c_size_t) == violations
    assert capfd.readouterr().err == ""


@each_policy(SAFE_IN_A_GRAPH)
@pytest.mark.parametrize("size", [MIB, 8 * MIB])
def test_a_graphs_temporary_goes_to_nobody_else_and_outlasts_a_trim(policy, size):
    graph = Graph()
    with graph.capture():
        temporary = allocate(policy, size, graph.handle)
        queue_fill(temporary, graph.handle)
        _native.free(policy._instance, temporary, 0)
    policy.trim()
    other = allocate(policy, size, graph.handle)
    assert abs(other - temporary) >= size
    graph.replay_and_close()
    _native.free(policy._instance, other, 0)


@each_policy(UNSAFE_IN_A_GRAPH)
def test_a_capture_is_refused_memory_that_its_graph_would_outlive_and_survives(policy, has_stats):
    graph, ptr = Graph(), c_void_p()
    with graph.capture(), pytest.raises(cumr.Error, match="CUDA graph.*CachingMemory") as caught:
        _native.allocate(policy._instance, 8 * MIB, 0, graph.handle, ptr)
    assert (caught.value.code, ptr.value) == ("not_supported", None)
    graph.replay_and_close()
    assert not has_stats or policy.stats().current_count == 0
    _native.free(policy._instance, allocate(policy, 8 * MIB, graph.handle), 0)


def pool_hooks(policy):
    hooks = _native.torch_find_pool_hooks(policy._instance)
    return Allocate(hooks[0]), Free(hooks[1])


def test_each_policy_has_pool_hooks_of_its_own():
    policies = cumr.Policy(), cumr.Policy()
    for policy, size in zip(policies * 2, (1, 10, 100, 1000), strict=True):
        allocate_segment, free_segment = pool_hooks(policy)
        free_segment(allocate_segment(size, 0, None), size, 0, None)
    assert [policy.stats().total_bytes for policy in policies] == [101, 1010]


def test_a_segments_free_waits_for_the_kernels_of_any_stream():
    allocate_segment, free_segment = pool_hooks(cumr.Policy())
    side, stalls = create_stream(), call("sim_stalls", result=c_size_t)
    ptr = allocate_segment(2 * MIB, 0, None)
    assert call("sim_hold", 0, side) == 0
    queue_fill(ptr, side)
    free_segment(ptr, 2 * MIB, 0, None)
    assert call("sim_stalls", result=c_size_t) == stalls + 1
