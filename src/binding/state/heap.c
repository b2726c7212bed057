/* The cap on a Lua heap. */
#include "binding/state/limits.h"

#include "core/base/compiler.h"
#include "core/base/status.h"

#include <stdlib.h>

enum { RESERVE_SHARE = 16, SMALLEST_STEP_SHARE = 256 };

static void *allocate(void *user, void *block, size_t old_size, size_t size) {
    cumr_heap_limit *heap = user;
    if (!block) old_size = 0; /* it is the new object's type */
    CUMR_ASSERT(old_size <= heap->used);
    size_t used = heap->used - old_size + size;
    if (!size) {
        free(block);
        heap->used = used;
        return NULL;
    }
    if (CUMR_UNLIKELY(used > heap->collect_at) && size > old_size) {
        heap->is_tight = true;
        if (used > heap->ceiling) {
            heap->was_refused = true;
            heap->unmet_size = size;
            return NULL;
        }
    }
    void *moved = realloc(block, size);
    if (moved) heap->used = used;
    if (size == heap->unmet_size) heap->unmet_size = 0;
    return moved;
}

static size_t halfway(size_t from, size_t to) {
    return from < to ? from + (to - from) / 2 : to;
}

static size_t usual_ceiling(const cumr_heap_limit *heap) {
    return heap->cap - heap->cap / RESERVE_SHARE;
}

static void set_marks(cumr_heap_limit *heap, bool uses_reserve) {
    size_t usual = usual_ceiling(heap);
    size_t raised = halfway(heap->used, heap->is_running_script ? heap->cap : heap->top);
    if (raised <= usual) heap->ceiling = usual;
    else if (uses_reserve) heap->ceiling = raised;
    heap->collect_at = halfway(heap->used, heap->ceiling);
    if (heap->ceiling - heap->collect_at < heap->cap / SMALLEST_STEP_SHARE)
        heap->collect_at = heap->ceiling;
    heap->is_tight = false;
    CUMR_ASSERT(heap->collect_at <= heap->ceiling && heap->ceiling <= heap->cap);
}

/* luaL_newstate's allocator is realloc and free too, so its blocks can pass to this one. */
void cumr_heap_install(cumr_heap_limit *heap, lua_State *L, size_t cap) {
    size_t used = (size_t)lua_gc(L, LUA_GCCOUNT) * 1024 + (size_t)lua_gc(L, LUA_GCCOUNTB);
    *heap = (cumr_heap_limit){.cap = cap, .used = used};
    cumr_heap_end_script(heap, true);
    lua_setallocf(L, allocate, heap);
}

/* The first cycle runs the finalizers and the second frees their objects. In a finalizer, Lua
 * refuses. */
CUMR_SLOW_PATH void cumr_heap_relieve(cumr_heap_limit *heap, lua_State *L) {
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    if (lua_gc(L, LUA_GCCOLLECT) != -1) {
        lua_gc(L, LUA_GCCOLLECT);
        set_marks(heap, false);
    }
    cumr_error_restore(&error);
}

void cumr_heap_end_call(cumr_heap_limit *heap, lua_State *L, bool has_failed) {
    if (!CUMR_UNLIKELY(heap->is_tight || heap->was_refused)) return;
    cumr_heap_relieve(heap, L);
    if (has_failed && heap->was_refused) set_marks(heap, true);
    heap->was_refused = false;
    heap->unmet_size = 0;
}

void cumr_heap_begin_script(cumr_heap_limit *heap) {
    heap->is_running_script = true;
    set_marks(heap, true);
}

/* A new script needs room to serve in, also while live blocks keep the old one and its heap. */
void cumr_heap_end_script(cumr_heap_limit *heap, bool has_succeeded) {
    size_t usual = usual_ceiling(heap);
    if (has_succeeded) heap->top = halfway(heap->used > usual ? heap->used : usual, heap->cap);
    heap->is_running_script = false;
    set_marks(heap, true);
}
