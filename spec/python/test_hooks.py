"""The functions that PyTorch calls, on the simulator, where a stream can be held back."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p

import pytest
from support import MIB, TRAINING, call, configure_devices, create_stream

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
