#include "core/allocation/census.h"

#include "core/allocation/neighbours.h"
#include "core/base/largest.h"
#include "core/device/charges.h"
#include "core/sleep/sleeper.h"

enum { MOST_NESTED = 64 };

void (*cumr_visit_host_blocks)(int device, cumr_holder_visitor visit, void *user);
_Atomic(size_t (*)(int device)) cumr_count_free_in_host_graphs;

static bool is_on_device(cumr_resource *mr, const void *device) {
    return cumr_device_of_memory(mr) == *(const int *)device;
}

static bool has_idle(cumr_resource *mr, const void *device) {
    return mr->ops->subtract_idle && mr->is_open && is_on_device(mr, device);
}

static void drop(cumr_resource **found, size_t count) {
    for (size_t i = 0; i < count; i++) cumr_resource_unref(found[i]);
    free(found);
}

void cumr_read_memory_state(int device, cumr_memory_state *state) {
    cumr_footprint footprint;
    size_t count;
    cumr_footprint_read(device, &footprint);
    state->reserved = (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
    state->live = cumr_less(state->reserved, cumr_footprint_idle_in_pools(device));
    state->pending = state->graphs = 0;
    cumr_resource **found = cumr_resource_gather(has_idle, &device, &count);
    for (size_t i = 0; i < count; i++) found[i]->ops->subtract_idle(found[i], state);
    drop(found, count);
    size_t (*count_free)(int) = cumr_count_free_in_host_graphs;
    size_t in_graphs = count_free ? cumr_min(count_free(device), state->live) : 0;
    state->live -= in_graphs;
    state->graphs += in_graphs;
}

typedef struct {
    cumr_holder *items;
    size_t count, room;
    bool has_failed;
    cumr_resource *mr; /* whose ledger is being read */
    bool may_be_asleep;
} holder_list;

static void add(void *list, const cumr_holder *holder) {
    holder_list *self = list;
    if (self->count == self->room) {
        cumr_holder *grown = realloc(self->items, (2 * self->room + 64) * sizeof *grown);
        self->has_failed |= !grown;
        if (!grown) return;
        self->items = grown;
        self->room = 2 * self->room + 64;
    }
    self->items[self->count++] = *holder;
}

static void add_entry(cumr_block *block, void *list) {
    holder_list *self = list;
    cumr_block_state state = cumr_block_state_of(block);
    if (state == CUMR_BLOCK_CLAIMED) return;
    bool is_native = block->kind == CUMR_BLOCK_NATIVE;
    add(self, &(cumr_holder){block->ptr, block->size, block->tag,
                             (uint8_t)(self->mr->depth + 1 + !is_native), state == CUMR_BLOCK_KEPT,
                             is_native && self->may_be_asleep &&
                                 self->mr->ops->is_asleep(self->mr, block)});
}

/* A source that is its own sleeper answers under its mutex, which comes before a ledger's lock. */
static void add_resource(holder_list *self, cumr_resource *mr, int device) {
    const cumr_resource_ops *ops = mr->ops;
    self->mr = mr;
    self->may_be_asleep = ops->is_asleep && mr->is_open && cumr_sleeping_bytes[device];
    bool locks = self->may_be_asleep && !ops->sleep->list;
    if (locks) ops->sleep->lock(mr);
    cumr_ledger_visit(&mr->ledger, add_entry, self);
    if (locks) ops->sleep->unlock(mr);
    if (ops->visit_raw && mr->is_open) ops->visit_raw(mr, add, self);
}

static int outermost_first(const void *left, const void *right) {
    const cumr_holder *a = left, *b = right;
    if (a->ptr != b->ptr) return a->ptr < b->ptr ? -1 : 1;
    return a->size != b->size ? (a->size > b->size ? -1 : 1) : a->level - b->level;
}

/* Each level of a stack may have a record of a block, and a script may cut one into parts. Every
 * byte is left to the innermost record, which is the one that a caller has. */
static void leave_to_innermost(holder_list *list) {
    struct {
        cumr_holder *holder;
        uintptr_t end;
    } around[MOST_NESTED];
    size_t depth = 0;
    qsort(list->items, list->count, sizeof *list->items, outermost_first);
    for (cumr_holder *at = list->items; at < list->items + list->count; at++) {
        while (depth && at->ptr + at->size > around[depth - 1].end) depth--;
        if (depth) {
            cumr_holder *outer = around[depth - 1].holder;
            outer->size = cumr_less(outer->size, at->size);
            outer->is_kept = true;
            at->is_asleep |= outer->is_asleep;
        }
        if (!at->ptr || depth == MOST_NESTED) continue;
        around[depth].holder = at;
        around[depth++].end = at->ptr + at->size;
    }
}

static void count_in(cumr_tag_total *total, size_t bytes, size_t blocks) {
    total->bytes += bytes;
    total->blocks += blocks;
}

static int by_falling_bytes(const void *left, const void *right) {
    const cumr_tag_total *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes > b->bytes ? -1 : 1) : a->tag - b->tag;
}

static bool add_up(const holder_list *list, cumr_census *census) {
    size_t tag_count = (size_t)cumr_tag_last() + 1;
    cumr_tag_total *totals = calloc(tag_count, sizeof *totals);
    if (!totals) return false;
    for (const cumr_holder *at = list->items; at < list->items + list->count; at++) {
        if (!at->size || at->is_asleep) continue;
        totals[at->tag].tag = at->tag;
        count_in(at->is_kept ? &census->kept
                 : at->tag   ? &totals[at->tag]
                             : &census->untagged,
                 at->size, 1);
        if (!at->is_kept) CUMR_KEEP_LARGEST(census->largest, at, size);
    }
    qsort(totals, tag_count, sizeof *totals, by_falling_bytes);
    for (size_t i = 0; i < tag_count; i++) {
        if (i < CUMR_CENSUS_TAGS) census->tags[i] = totals[i];
        else count_in(&census->other_tags, totals[i].bytes, totals[i].blocks);
    }
    free(totals);
    return true;
}

bool cumr_take_census(int device, cumr_census *census) {
    holder_list list = {0};
    size_t count;
    *census = (cumr_census){0};
    cumr_resource **found = cumr_resource_gather(is_on_device, &device, &count);
    for (size_t i = 0; i < count; i++) add_resource(&list, found[i], device);
    drop(found, count);
    if (cumr_visit_host_blocks) cumr_visit_host_blocks(device, add, &list);
    if (list.count) leave_to_innermost(&list);
    bool is_done = !list.has_failed && (!list.count || add_up(&list, census));
    free(list.items);
    return is_done;
}
