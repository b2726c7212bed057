/* What C needs to call an override for a pointer, kept ready on the stack of a coroutine of its
 * own: the tables and the methods of a few resources, and some Streams. Such a call looks nothing
 * up.
 *
 * The stack keeps them alive, so they are dropped whenever one of them may have become garbage, and
 * when any method changes. binding/overrides/shortcut.h fills and uses them. */
#pragma once

#include "core/stream/stream.h"

#include <lua.h>

enum { CUMR_SHORTCUT_RESOURCES = 8, CUMR_SHORTCUT_STREAMS = 32 };

/* Each resource has these places on the stack, and the Streams follow those of the last. */
enum { CUMR_SHORTCUT_TABLE = 1, CUMR_SHORTCUT_ALLOCATE, CUMR_SHORTCUT_DEALLOCATE };
enum {
    CUMR_SHORTCUT_FIRST_STREAM = CUMR_SHORTCUT_RESOURCES * CUMR_SHORTCUT_DEALLOCATE + 1,
    CUMR_SHORTCUT_PLACES = CUMR_SHORTCUT_FIRST_STREAM + CUMR_SHORTCUT_STREAMS - 1
};

typedef struct {
    const struct cumr_lua_resource *resource;
    const void *table;
    unsigned methods; /* the CUMR_OVERRIDES_ bits of those that are there */
} cumr_resource_shortcut;

typedef struct {
    uint64_t id;
    struct cumr_lua_stream *object;
    cumr_stream *stream; /* good while the object is open */
} cumr_stream_shortcut;

typedef struct {
    lua_State *L;  /* NULL until the first use */
    bool is_busy;  /* a call is under way on it, so its places are out of reach */
    bool is_stale; /* they have to be emptied after that call */
    bool has_any;
    unsigned next_resource;
    cumr_resource_shortcut resources[CUMR_SHORTCUT_RESOURCES];
    cumr_stream_shortcut streams[CUMR_SHORTCUT_STREAMS];
} cumr_shortcuts;

/* It allocates nothing. */
void cumr_shortcuts_drop(cumr_shortcuts *self);
