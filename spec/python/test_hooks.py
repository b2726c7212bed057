"""The functions that PyTorch calls, on the simulator, where a stream can be held back."""

import contextlib
import ctypes
from ctypes import c_int, c_size_t, c_void_p

import pytest
from support import LOGGING, MIB, ROOT, ROUTING, TRAINING, call, configure_devices, create_stream

import cumr
from cumr import _native

Allocate = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)
Free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)

allocate = Allocate(_native.address_of("cumr_torch_allocate"))
free = Free(_native.address_of("cumr_torch_free"))


@pytest.fixture
def installed(capfd):
    with cumr.Policy(TRAINING) as policy:
        _native.torch_install(policy._instance)
        yield policy
    assert capfd.readouterr().err == ""


def queue_fill(ptr, stream):
    buffer = c_void_p()
    arguments = c_void_p(ptr), c_size_t(MIB), None, None, stream, ctypes.byref(buffer)
    assert call("buffer_from_handle", *arguments) == 0
    assert call("buffer_fill", buffer, b"x", c_size_t(1), stream) == 0
    assert call("buffer_release", buffer) == 0


def test_record_stream_finds_the_pointers_device_and_holds_its_block_back(installed):
    configure_devices(3)
    side = create_stream()
    installed.allocate(1)
    for device in (0, 2):
        ptr = allocate(4 * MIB, device, None)
        assert call("sim_hold", 0, side) == 0
        call("torch_record_stream", c_void_p(ptr), side)
        free(ptr, 4 * MIB, device, None)
        assert installed.cache_usage(device=device).pending_bytes == 4 * MIB
        assert call("sim_resume", 0, side) == 0


def test_record_stream_ignores_memory_from_elsewhere(installed):
    with cumr.Policy().allocate(4 * MIB) as foreign:
        status = call("python_record_stream", installed._instance, c_void_p(foreign.ptr), None)
    assert status == 0


def test_empty_cache_trims_and_a_free_may_follow_the_close(installed):
    free(allocate(64 * MIB, 0, None), 64 * MIB, 0, None)
    assert installed.cache_usage().reserved_bytes >= 64 * MIB
    call("torch_empty_cache")
    assert installed.cache_usage().reserved_bytes == 0
    ptr = allocate(MIB, 0, None)
    live = call("live_count", 0, result=c_size_t)
    installed.close()
    call("torch_empty_cache")
    free(ptr, MIB, 0, None)
    assert call("live_count", 0, result=c_size_t) == live - 1


class Graph:
    """Captures as PyTorch does: it says so to the hooks, and its kernels use bare pointers."""

    def __init__(self):
        self.stream, self.graph = c_void_p(), c_void_p()
        assert call("stream_create", 0, ctypes.byref(self.stream)) == 0
        self.handle = c_void_p(call("stream_handle", self.stream, result=c_void_p))

    @contextlib.contextmanager
    def capture(self):
        call("python_expect_capture", 0, self.handle)
        assert call("stream_begin_capture", self.stream, ctypes.byref(self.graph)) == 0
        try:
            yield
        finally:
            call("torch_end_capture", 0)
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
        _native.torch_install(loaded._instance)
        yield loaded
    assert call("sim_violations", result=c_size_t) == violations
    assert capfd.readouterr().err == ""


@each_policy(SAFE_IN_A_GRAPH)
@pytest.mark.parametrize("size", [MIB, 8 * MIB])
def test_a_graphs_temporary_goes_to_nobody_else_and_outlasts_a_trim(policy, size):
    graph = Graph()
    with graph.capture():
        temporary = c_void_p()
        _native.allocate(policy._instance, size, 0, graph.handle, temporary)
        queue_fill(temporary.value, graph.handle)
        free(temporary, size, 0, graph.handle)
    call("torch_empty_cache")
    other = allocate(size, 0, graph.handle)
    assert abs(other - temporary.value) >= size
    graph.replay_and_close()
    free(other, size, 0, graph.handle)


@each_policy(UNSAFE_IN_A_GRAPH)
def test_a_capture_is_refused_memory_that_its_graph_would_outlive_and_survives(policy, has_stats):
    graph, ptr = Graph(), c_void_p()
    with graph.capture(), pytest.raises(cumr.Error, match="CUDA graph.*CachingMemory") as caught:
        _native.allocate(policy._instance, 8 * MIB, 0, graph.handle, ptr)  # the hook would throw
    assert (caught.value.code, ptr.value) == ("not_supported", None)
    graph.replay_and_close()
    assert not has_stats or policy.stats().current_count == 0
    free(allocate(8 * MIB, 0, graph.handle), 8 * MIB, 0, graph.handle)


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
