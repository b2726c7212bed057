/* The classes that are or can be pools: their options and peers. */
#include "binding/classes/init.h"
#include "resources/pool/interface.h"

/* The options of device and pinned pools. The descriptor is left on the stack, or nil. */
static bool read_options(cumr_bridge *bridge, lua_State *L, const char *const *known,
                         cumr_device_memory_options *options, int *peers) {
    *options = (cumr_device_memory_options){.struct_size = sizeof *options, .peers = peers};
    bool is_given = cumr_lua_check_options(L, OPTIONS, known);
    cumr_lua_size_option(L, OPTIONS, "max_size", &options->max_size);
    options->has_release_threshold =
        cumr_lua_size_option(L, OPTIONS, "release_threshold", &options->release_threshold);
    options->ipc_enabled = cumr_lua_flag_option(L, OPTIONS, "ipc_enabled");
    if (cumr_lua_push_option(L, OPTIONS, "peers"))
        options->peer_count = cumr_lua_check_devices(bridge, L, lua_gettop(L), "peers", peers);
    lua_pop(L, 1);
    cumr_lua_push_option(L, OPTIONS, "ipc_descriptor");
    return is_given;
}

static const cumr_ipc_descriptor *descriptor_option(cumr_bridge *bridge, lua_State *L) {
    if (lua_isnil(L, OPTIONS + 1)) return NULL;
    return cumr_lua_object_at(bridge, L, OPTIONS + 1, CUMR_DESCRIPTOR_TYPE, "ipc_descriptor");
}

static int init_device_memory(lua_State *L) {
    static const char *const known[] = {"max_size",    "release_threshold", "peers",
                                        "ipc_enabled", "ipc_descriptor",    NULL};
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal, peers[CUMR_MAX_DEVICES];
    cumr_device_memory_options options;
    bool is_new = read_options(bridge, L, known, &options, peers);
    cumr_resource *mr;
    cumr_lua_prepare_bind(bridge, L, SELF);
    options.ipc_descriptor = descriptor_option(bridge, L);
    return cumr_lua_finish_init(
        bridge, L, cumr_device_memory_resource_create(device, is_new ? &options : NULL, &mr), &mr);
}

static int init_pinned_memory(lua_State *L) {
    static const char *const known[] = {
        "numa_id", "max_size", "release_threshold", "peers", "ipc_enabled", "ipc_descriptor", NULL};
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal, peers[CUMR_MAX_DEVICES];
    cumr_device_memory_options common;
    bool is_new = read_options(bridge, L, known, &common, peers);
    cumr_pinned_memory_options options = {.struct_size = sizeof options,
                                          .max_size = common.max_size,
                                          .release_threshold = common.release_threshold,
                                          .has_release_threshold = common.has_release_threshold,
                                          .ipc_enabled = common.ipc_enabled,
                                          .peers = peers,
                                          .peer_count = common.peer_count};
    options.has_numa_id = cumr_lua_push_option(L, OPTIONS, "numa_id");
    if (options.has_numa_id) options.numa_id = cumr_lua_check_numa_id(L, lua_gettop(L));
    cumr_resource *mr;
    cumr_lua_prepare_bind(bridge, L, SELF);
    options.ipc_descriptor = descriptor_option(bridge, L);
    return cumr_lua_finish_init(
        bridge, L, cumr_pinned_memory_resource_create(device, is_new ? &options : NULL, &mr), &mr);
}

static int init_managed_memory(lua_State *L) {
    static const char *const known[] = {"preferred_location", "pooled", NULL};
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal;
    cumr_managed_memory_options options = {.struct_size = sizeof options};
    cumr_lua_check_options(L, OPTIONS, known);
    options.pooled = cumr_lua_flag_option(L, OPTIONS, "pooled");
    if (cumr_lua_push_option(L, OPTIONS, "preferred_location"))
        options.preferred_location =
            cumr_lua_check_location(bridge, L, lua_gettop(L), "preferred_location");
    cumr_resource *mr;
    cumr_lua_prepare_bind(bridge, L, SELF);
    return cumr_lua_finish_init(bridge, L,
                                cumr_managed_memory_resource_create(device, &options, &mr), &mr);
}

static int pool_peers(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    uint64_t peers;
    cumr_resource *mr = cumr_lua_resource_at(bridge, L, SELF, NULL)->mr;
    cumr_lua_check(bridge, L, cumr_pool_read_peers(mr, &peers));
    cumr_lua_push_devices(bridge, L, peers);
    return 1;
}

static int pool_set_peers(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    int peers[CUMR_MAX_DEVICES];
    cumr_resource *mr = cumr_lua_resource_at(bridge, L, SELF, NULL)->mr;
    size_t count = cumr_lua_check_devices(bridge, L, 2, "devices", peers);
    cumr_lua_check(bridge, L, cumr_pool_write_peers(mr, peers, count));
    return 0;
}

const luaL_Reg cumr_lua_pool_functions[] = {{"init_device_memory", init_device_memory},
                                            {"init_pinned_memory", init_pinned_memory},
                                            {"init_managed_memory", init_managed_memory},
                                            {"peers", pool_peers},
                                            {"set_peers", pool_set_peers},
                                            {NULL, NULL}};
