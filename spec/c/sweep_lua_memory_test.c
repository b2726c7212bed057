/* Sweeps of the Lua members that only some kinds of memory have. */
#include "c/sweep_lua.h"

#define PINNED "local mr = cumr.PinnedMemoryResource:new(0, {}) "
#define MANAGED "local buffer = cumr.ManagedMemoryResource:new(0, {}):allocate(256) "
#define VIRTUAL                                                                                    \
    "local mr = recording(cumr.VirtualMemoryResource, 'freed'):new(0)\n"                           \
    "local buffer = mr:allocate(256) buffer:fill('a') "

/* clang-format off */
static const sweep rows[] = {
    MEMBER("DeviceMemoryResource.init", "",
           "return Base:new(0, { peers = { 1 }, ipc_enabled = true })",
           "serves(result) and result.is_ipc_enabled and #result:peers() == 1", ALL),
    MEMBER("PinnedMemoryResource.init", "", "return cumr.PinnedMemoryResource:new(0)",
           "serves(result) and result.is_handle_owned == false", ALL),
    MEMBER("PinnedMemoryResource.init", "",
           "return cumr.PinnedMemoryResource:new(0, { numa_id = 0 })",
           "serves(result) and result.numa_id == 0", ALL),
    MEMBER("ManagedMemoryResource.init", "",
           "return cumr.ManagedMemoryResource:new(0, { preferred_location = { numa_id = 0 } })",
           "serves(result) and result.preferred_location.numa_id == 0", ALL),
    MEMBER("SynchronousMemoryResource.init", "", "return cumr.SynchronousMemoryResource:new(0)",
           "serves(result)", HEAPS),
    MEMBER("LegacyPinnedMemoryResource.init", "", "return cumr.LegacyPinnedMemoryResource:new(0)",
           "serves(result) and result.is_host_accessible", HEAPS),
    MEMBER("VirtualMemoryResource.init", "",
           "return cumr.VirtualMemoryResource:new(0, { peers = { 1 }, handle_type = 'none' })",
           "serves(result) and not result.is_ipc_enabled", ALL),

    MEMBER("DeviceMemoryResource.set_peers", MR, "mr:set_peers { 1 }",
           "mr:peers()[1].device_id == 1", DRIVER | LUA),
    MEMBER("DeviceMemoryResource.peers", MR "mr:set_peers { 1 }",
           "return mr:peers()", "result[1].device_id == 1", DRIVER | LUA),
    MEMBER("PinnedMemoryResource.set_peers", PINNED, "mr:set_peers { 1 }",
           "mr:peers()[1].device_id == 1", DRIVER | LUA),
    MEMBER("PinnedMemoryResource.peers", PINNED "mr:set_peers { 1 }",
           "return mr:peers()", "result[1].device_id == 1", DRIVER | LUA),

    MEMBER("Buffer.prefetch", MANAGED, "buffer:prefetch('host')",
           "not device:sync() and buffer:managed_state().last_prefetch_location == 'host'", DRIVER),
    MEMBER("Buffer.advise", MANAGED,
           "buffer:advise { read_mostly = true, preferred_location = 1, "
           "accessed_by = { 1, 'host' } }",
           "buffer:managed_state().read_mostly and #buffer:managed_state().accessed_by == 2", DRIVER | LUA),
    MEMBER("Buffer.managed_state",
           MANAGED "buffer:advise { preferred_location = { numa_id = 0 }, "
           "accessed_by = { 1, 'host' } }",
           "return buffer:managed_state()",
           "result.preferred_location.numa_id == 0 and result.accessed_by[2] == 'host'",
           DRIVER | LUA),

    MEMBER("MemoryResource.modify_allocation", VIRTUAL,
           "return mr:modify_allocation(buffer, '4MiB')",
           "result.ptr == buffer.ptr and result.memory_resource == mr", ALL),
    MEMBER("MemoryResource.modify_allocation", VIRTUAL,
           "return mr:modify_allocation(buffer, '8MiB', { peers = { 1 } })",
           "not buffer:close() and result:read(0, 1) == 'a'", ALL),
};
/* clang-format on */

int main(int argc, char **argv) {
    const sweep_table table = {.rows = rows, .count = COUNT_OF(rows), .before = add_peer_device};
    return sweep_main(&table, argc, argv);
}
