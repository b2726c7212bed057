/* VirtualMemoryResource: its options, and growing a Buffer. */
#include "binding/classes/init.h"
#include "binding/objects/buffer.h"
#include "resources/virtual/interface.h"

/* Each list of names is in the order of its enumeration, which begins at 1. */
static void read_choices(lua_State *L, int index, cumr_virtual_memory_options *options) {
    static const char *const locations[] = {"device", "host", "host_numa", NULL};
    static const char *const handle_types[] = {"posix_fd", "none", NULL};
    static const char *const granularities[] = {"recommended", "minimum", NULL};
    static const char *const accesses[] = {"rw", "r", "none", NULL};
    options->location_type = cumr_lua_choice_option(L, index, "location_type", locations);
    options->handle_type = cumr_lua_choice_option(L, index, "handle_type", handle_types);
    options->granularity = cumr_lua_choice_option(L, index, "granularity", granularities);
    options->self_access = cumr_lua_choice_option(L, index, "self_access", accesses);
    options->peer_access = cumr_lua_choice_option(L, index, "peer_access", accesses);
}

static cumr_virtual_memory_options read_options(cumr_bridge *bridge, lua_State *L, int index,
                                                int *peers) {
    static const char *const known[] = {"location_type",   "numa_id",     "handle_type",
                                        "granularity",     "self_access", "peer_access",
                                        "peers",           "addr_hint",   "addr_align",
                                        "gpu_direct_rdma", NULL};
    cumr_virtual_memory_options options = {.struct_size = sizeof options};
    cumr_lua_check_options(L, index, known);
    int value = lua_gettop(L) + 1;
    read_choices(L, index, &options);
    cumr_lua_size_option(L, index, "addr_align", &options.addr_align);
    options.gpu_direct_rdma = cumr_lua_flag_option(L, index, "gpu_direct_rdma");
    if (cumr_lua_push_option(L, index, "addr_hint"))
        options.addr_hint = cumr_lua_check_count(L, value, "addr_hint");
    if (cumr_lua_push_option(L, index, "numa_id")) {
        options.numa_id = cumr_lua_check_numa_id(L, value + 1);
        if (!options.location_type) options.location_type = CUMR_LOCATION_HOST_NUMA;
        if (options.location_type != CUMR_LOCATION_HOST_NUMA)
            cumr_lua_error(L, "numa_id needs the location_type host_numa");
    }
    if (cumr_lua_push_option(L, index, "peers")) {
        options.peers = peers;
        options.peer_count = cumr_lua_check_devices(bridge, L, value + 2, "peers", peers);
    }
    lua_settop(L, value - 1);
    return options;
}

static int init_virtual_memory(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal, peers[CUMR_MAX_DEVICES];
    cumr_virtual_memory_options options = read_options(bridge, L, OPTIONS, peers);
    cumr_resource *mr;
    cumr_lua_prepare_bind(bridge, L, SELF);
    return cumr_lua_finish_init(bridge, L,
                                cumr_virtual_memory_resource_create(device, &options, &mr), &mr);
}

static int modify_allocation(lua_State *L) {
    enum { BUFFER = 2, SIZE, NEW_OPTIONS, OWNER };
    cumr_bridge *bridge = cumr_lua_bridge(L);
    int peers[CUMR_MAX_DEVICES];
    lua_settop(L, NEW_OPTIONS);
    cumr_lua_resource_at(bridge, L, SELF, NULL);
    cumr_lua_buffer_at(bridge, L, BUFFER, "buffer");
    size_t size = cumr_lua_check_size(L, SIZE, "size");
    cumr_virtual_memory_options options = read_options(bridge, L, NEW_OPTIONS, peers);
    lua_getiuservalue(L, BUFFER, CUMR_BUFFER_RESOURCE);
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);
    cumr_resource *mr = cumr_lua_resource_at(bridge, L, SELF, NULL)->mr;

    /* A collection for lack of memory may close the input, and so may let the resource go. */
    cumr_buffer *input = cumr_buffer_retain(cumr_lua_buffer_at(bridge, L, BUFFER, "buffer")),
                *grown;
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_status status = cumr_virtual_modify(mr, NULL, input, size, &options, &grown);
    bool is_own = status == CUMR_OK && grown->resource == mr;
    if (status == CUMR_OK) cumr_lua_fill_buffer(bridge, result, grown);
    cumr_buffer_drop_after(input, status);
    cumr_lua_end(bridge, caller);
    if (status != CUMR_OK) return cumr_lua_outcome(bridge, L, status);
    return cumr_lua_return_buffer(L, is_own ? SELF : OWNER);
}

const luaL_Reg cumr_lua_virtual_functions[] = {{"init_virtual_memory", init_virtual_memory},
                                               {"modify_allocation", modify_allocation},
                                               {NULL, NULL}};
