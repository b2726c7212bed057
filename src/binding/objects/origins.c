/* Where a script made what is still live, for cumr.busted. An origin is a number that stands for a
 * place in the code during one watch; numbers only grow, so older objects are told by theirs.
 * Nothing here allocates in Lua while it looks, so it changes no test's collections. */
#include "binding/objects/resource.h"
#include "resources/cache/interface.h"
#include "resources/pool/interface.h"

enum { OLDER = 1, FRAMES_SHOWN = 4, FRAMES_TO_SEARCH = 16, MOST_PLACES = 1024 };

typedef enum { OUT, KEPT, PART, POOL, CACHE, STREAM, GRAPH, DESCRIPTOR, THING_KINDS } thing_kind;

typedef struct {
    char where[FRAMES_SHOWN * (LUA_IDSIZE + 24)];
    struct {
        size_t count, bytes;
    } live[THING_KINDS];
} place;

/* The first place stands for all that have no room. */
typedef struct cumr_origins {
    uint32_t first, count;
    place places[MOST_PLACES];
} cumr_origins;

void cumr_lua_describe_stack(lua_State *L, char *text, size_t size) {
    lua_Debug frame;
    size_t length = 0;
    for (int level = 0, shown = 0; level < FRAMES_TO_SEARCH && shown < FRAMES_SHOWN &&
                                   length < size && lua_getstack(L, level, &frame);
         level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.currentline < 0 || cumr_lua_is_own_frame(&frame)) continue;
        if (strstr(frame.source, "/busted/core.lua")) break;
        length += (size_t)snprintf(text + length, size - length, "%s%s:%d",
                                   shown++ ? ", from " : "", frame.short_src, frame.currentline);
    }
}

CUMR_SLOW_PATH uint32_t cumr_origin_here(cumr_origins *origins, lua_State *L) {
    place here = {0};
    cumr_lua_describe_stack(L, here.where, sizeof here.where);
    for (uint32_t i = origins->count; i-- > 0;)
        if (strcmp(origins->places[i].where, here.where) == 0) return origins->first + i;
    if (origins->count == MOST_PLACES) return origins->first;
    origins->places[origins->count] = here;
    return origins->first + origins->count++;
}

/* Down through the blocks that adaptors made in C on the way. */
CUMR_SLOW_PATH void cumr_origin_mark(const cumr_buffer *buffer, uint32_t origin) {
    while (buffer && buffer->block && !buffer->block->origin) {
        cumr_block *block = buffer->block;
        block->origin = origin;
        buffer = block->kind == CUMR_BLOCK_NATIVE ? NULL : cumr_buffer_root(block->backing);
    }
}

static cumr_resource *resource_in(const cumr_slot *slot) {
    const cumr_lua_resource *resource = slot->type == CUMR_PROXY_TYPE ? slot->object : NULL;
    return resource && resource->mr && resource->mr->references ? resource->mr : NULL;
}

static void mark_as_older(cumr_block *block, void *user) {
    (void)user;
    if (!block->origin) block->origin = OLDER;
}

/* From now on, whatever is made counts as new. */
static int native_watch(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (!bridge->origins) bridge->origins = calloc(1, sizeof *bridge->origins);
    cumr_origins *origins = bridge->origins;
    if (!origins) cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    origins->first = origins->first ? origins->first + origins->count : OLDER + 1;
    origins->count = 1;
    for (uint32_t slot = 1; slot < bridge->slot_count; slot++) {
        cumr_resource *mr = resource_in(&bridge->slots[slot]);
        if (mr) cumr_ledger_visit(&mr->ledger, mark_as_older, NULL);
    }
    return 0;
}

static void tally(cumr_origins *origins, uint32_t origin, thing_kind kind, size_t bytes) {
    if (origin < origins->first || origin - origins->first >= origins->count) return;
    place *at = &origins->places[origin - origins->first];
    at->live[kind].count++;
    at->live[kind].bytes += bytes;
}

static void tally_block(cumr_block *block, void *origins) {
    thing_kind kind = cumr_block_state_of(block) == CUMR_BLOCK_KEPT ? KEPT : OUT;
    tally(origins, block->origin, block->is_counted ? kind : PART, block->size);
}

/* Returns whether it is a cache, whose pages come and go with any test. */
static bool tally_slot(cumr_origins *origins, const cumr_slot *slot) {
    const cumr_stream *stream = slot->type == CUMR_STREAM_TYPE ? slot->object : NULL;
    if (stream && stream->kind == CUMR_STREAM_OWNED) tally(origins, slot->origin, STREAM, 0);
    if (slot->object && slot->type == CUMR_GRAPH_TYPE) tally(origins, slot->origin, GRAPH, 0);
    if (slot->object && slot->type == CUMR_DESCRIPTOR_TYPE)
        tally(origins, slot->origin, DESCRIPTOR, 0);
    cumr_resource *mr = resource_in(slot);
    if (!mr) return false;
    cumr_ledger_visit(&mr->ledger, tally_block, origins);
    const cumr_pool_facts *pool = cumr_pool_facts_of(mr);
    if (pool && pool->is_owned) tally(origins, slot->origin, POOL, 0);
    if (cumr_resource_is_cache(mr)) tally(origins, slot->origin, CACHE, 0);
    return cumr_resource_is_cache(mr);
}

static void append_thing(lua_State *L, const place *at, thing_kind kind) {
    static const char *const names[] = {
        [OUT] = "out",     [KEPT] = "kept",     [PART] = "part",   [POOL] = "pool",
        [CACHE] = "cache", [STREAM] = "stream", [GRAPH] = "graph", [DESCRIPTOR] = "descriptor"};
    lua_createtable(L, 0, 4);
    cumr_lua_set_text(L, "kind", names[kind]);
    cumr_lua_set_text(L, "where", at->where);
    cumr_lua_set_integer(L, "count", at->live[kind].count);
    cumr_lua_set_integer(L, "bytes", at->live[kind].bytes);
    cumr_lua_append(L);
}

/* Returns a list of what is new and still live, and whether any cache is. */
static int native_new_things(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_origins *origins = bridge->origins;
    uint32_t count = origins ? origins->count : 0;
    bool has_cache = false;
    for (uint32_t i = 0; i < count; i++)
        memset(origins->places[i].live, 0, sizeof origins->places[i].live);
    for (uint32_t slot = 1; origins && slot < bridge->slot_count; slot++)
        has_cache |= tally_slot(origins, &bridge->slots[slot]);
    lua_newtable(L);
    for (uint32_t i = 0; i < count; i++)
        for (thing_kind kind = OUT; kind < THING_KINDS; kind++)
            if (origins->places[i].live[kind].count) append_thing(L, &origins->places[i], kind);
    lua_pushboolean(L, has_cache);
    return 2;
}

const luaL_Reg cumr_lua_origin_functions[] = {
    {"watch", native_watch}, {"new_things", native_new_things}, {NULL, NULL}};
