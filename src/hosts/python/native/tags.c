/* Reads the tag of a thread's current Python context, without the GIL.
 *
 * Tasks, greenlets and Context.run all switch one pointer in the thread's state, and nothing tells
 * of that. Only the thread itself switches it or sets a variable there, and a context's tree never
 * changes in place, so that stands still while the thread is here. The collector's functions walk
 * the tree: they touch no reference count, and spare us each version's layout. */
#include "core/base/thread.h"
#include "hosts/python/native/native.h"

#include <sched.h>

enum { TREE_TYPES = 4 };

typedef int (*visitor)(void *object, void *found);
typedef int (*traverser)(void *object, visitor visit, void *found);

typedef struct {
    char *(*get_thread_state)(void);
    const void *(*get_bytes)(void *object);
    size_t context_offset, type_offset; /* in a thread's state, and in an object */
    const void *blocks_type, *tree_types[TREE_TYPES];
    traverser traverse_context, traverse_tree[TREE_TYPES];
} interpreter;

CUMR_API void cumr_python_bind_contexts(const interpreter *bound);

/* At exit, before the interpreter frees the states of other threads under them. */
CUMR_API void cumr_python_unbind_other_threads(void);

CUMR_API cumr_status cumr_python_intern_tag(const char *name, cumr_tag_id *tag);

static interpreter python;
static _Atomic(const char *) last_thread;
static struct { alignas(CUMR_APART) atomic_uint count; } readers[CUMR_THREAD_SLOTS];

static int search(void *object, void *found) {
    const void *type = *(void **)((char *)object + python.type_offset);
    if (type == python.blocks_type) {
        *(const void **)found = python.get_bytes(object);
        return 1;
    }
    for (int i = 0; i < TREE_TYPES; i++)
        if (type == python.tree_types[i]) return python.traverse_tree[i](object, search, found);
    return 0;
}

/* The blocks are innermost first, and end with NULL. One that counts no more is negative. */
static cumr_tag_id read_context(void *context) {
    const _Atomic int *const *blocks = NULL;
    if (context) python.traverse_context(context, search, (void *)&blocks);
    for (; blocks && *blocks; blocks++) {
        int tag = **blocks;
        if (tag >= 0) return (cumr_tag_id)tag;
    }
    return 0;
}

static cumr_tag_id read_tag(void) {
    atomic_uint *count = &readers[cumr_thread_state.slot].count;
    ++*count;
    const char *last = last_thread;
    char *state = python.get_thread_state();
    bool is_valid = state && (!last || state == last);
    cumr_tag_id tag = is_valid ? read_context(*(void **)(state + python.context_offset)) : 0;
    --*count;
    return tag;
}

void cumr_python_bind_contexts(const interpreter *bound) {
    python = *bound;
    cumr_python_read_tag = read_tag;
}

void cumr_python_unbind_other_threads(void) {
    last_thread = python.get_thread_state();
    for (int slot = 0; slot < CUMR_THREAD_SLOTS && !cumr_is_forked; slot++)
        while (readers[slot].count) sched_yield();
}

cumr_status cumr_python_intern_tag(const char *name, cumr_tag_id *tag) {
    cumr_tag_id own = cumr_thread_state.tag;
    CUMR_TRY(cumr_tag_set(name));
    *tag = cumr_thread_state.tag;
    cumr_thread_state.tag = own;
    return CUMR_OK;
}
