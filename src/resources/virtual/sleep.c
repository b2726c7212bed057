/* Sleep and wake. A chunk sleeps as a whole, in every mapping of it, and the ranges stay reserved.
 *
 * A chunk counts as asleep from before its first unmap until the end of its waking. Each step skips
 * what is done already, so after a failure either call can finish what the other left. */
#include "core/allocation/neighbours.h"
#include "core/allocation/trim.h"
#include "core/base/tag.h"
#include "core/base/values.h"
#include "core/device/charges.h"
#include "core/lifetime/beneath.h"
#include "core/lifetime/front.h"
#include "core/stream/deferred.h"
#include "resources/virtual/virtual.h"

#include <string.h>

typedef struct {
    /* A policy has one for each script that still has blocks. They share a device, and are in the
     * order of their addresses, in which they are locked. */
    cumr_found all;
    cumr_resource *mr; /* the first */
    CUstream stream;   /* for the copies */
    bool is_waking, discards;
    size_t bytes;
    cumr_left_awake left;
    size_t lack; /* the device memory that a waking has to get */
} shift;

typedef cumr_status (*step)(shift *self, virtual_mapping *mapping);

static virtual_mapping *mappings_of(const shift *self, size_t index) {
    return ((virtual_resource *)self->all.items[index])->mappings;
}

static cumr_status for_each_chosen(shift *self, step act) {
    for (size_t i = 0; i < self->all.count; i++)
        for (virtual_mapping *at = mappings_of(self, i); at; at = at->older)
            if (!at->is_torn && at->chunk->chosen_by) CUMR_TRY(act(self, at));
    return CUMR_OK;
}

/* Memory that another process may have would stay taken, and no longer be the same. */
static bool is_due(const shift *self, const virtual_chunk *chunk, cumr_tag_id tag) {
    return !chunk->is_imported && !chunk->is_exported && cumr_tag_is_within(chunk->tag, tag) &&
           (self->is_waking ? chunk->is_asleep : chunk->physical != NULL);
}

static void choose_none(virtual_mapping *mappings) {
    for (virtual_mapping *at = mappings; at; at = at->older)
        if (!at->is_torn) at->chunk->chosen_by = NULL;
}

static void count_if_left(cumr_left_awake *left, const virtual_chunk *chunk, cumr_tag_id tag) {
    if (!chunk->physical ||
        !(cumr_tag_is_within(chunk->tag, tag) || virtual_tags_have(&chunk->served, tag)))
        return;
    left->bytes += chunk->size;
    if (chunk->is_imported) left->imported += chunk->size;
    else if (chunk->is_exported) left->exported += chunk->size;
    else left->other_tags += chunk->size;
}

/* Each chunk counts once, and none is chosen before or after. */
static void count_left(shift *self, virtual_mapping *mappings, cumr_tag_id tag) {
    for (virtual_mapping *at = mappings; at; at = at->older) {
        if (at->is_torn || at->chunk->chosen_by || is_due(self, at->chunk, tag)) continue;
        at->chunk->chosen_by = at;
        count_if_left(&self->left, at->chunk, tag);
    }
    choose_none(mappings);
}

/* Returns a bit for each device that can use the chosen. A chunk's copy goes by one of its
 * mappings. */
static uint64_t choose(shift *self, virtual_mapping *mappings, cumr_tag_id tag) {
    uint64_t devices = 0;
    choose_none(mappings);
    if (!self->is_waking) count_left(self, mappings, tag);
    for (virtual_mapping *at = mappings; at; at = at->older) {
        if (at->is_torn || at->chunk->chosen_by || !is_due(self, at->chunk, tag)) continue;
        at->chunk->chosen_by = at;
        self->bytes += at->chunk->size;
        devices |= at->chunk->access.peers | cumr_mapping_peers(virtual_home(at->chunk)) |
                   (uint64_t)1 << self->mr->context->ordinal;
    }
    return devices;
}

static cumr_status allocate_copy(shift *self, virtual_mapping *mapping) {
    virtual_chunk *chunk = mapping->chunk;
    void *copy;
    if (chunk->copy || chunk->is_asleep) return CUMR_OK;
    cumr_status status = CUMR_DRIVER(host_allocate, &copy, chunk->size, 0);
    if (status == CUMR_ERROR_OUT_OF_MEMORY)
        return CUMR_FAIL(status, "out of memory: cannot pin host memory for a copy of %zu bytes",
                         self->bytes);
    if (status == CUMR_OK) chunk->copy = copy, mapping->owner->has_copies = true;
    return status;
}

static cumr_status set_own_access(const virtual_mapping *mapping, cumr_access access) {
    return cumr_mapping_grant(mapping->start, mapping->chunk->size,
                              mapping->owner->base.context->ordinal, access);
}

static cumr_status save(shift *self, virtual_mapping *mapping) {
    const virtual_chunk *chunk = mapping->chunk;
    if (chunk->chosen_by != mapping || chunk->is_asleep) return CUMR_OK;
    if (chunk->access.self == CUMR_ACCESS_NONE) CUMR_TRY(set_own_access(mapping, CUMR_ACCESS_READ));
    return CUMR_DRIVER(copy, (uintptr_t)chunk->copy, mapping->start, chunk->size, self->stream);
}

static cumr_status unmap(shift *self, virtual_mapping *mapping) {
    virtual_chunk *chunk = mapping->chunk;
    if (!chunk->is_asleep) {
        chunk->is_saved = !self->discards;
        chunk->tag_on_waking = chunk->tag;
    }
    chunk->is_asleep = true;
    return virtual_unmap(mapping);
}

static cumr_status give_back(shift *self, virtual_mapping *mapping) {
    (void)self;
    return cumr_physical_release(&mapping->chunk->physical);
}

static cumr_status put_away(shift *self) {
    CUMR_TRY(for_each_chosen(self, unmap));
    return for_each_chosen(self, give_back);
}

/* The copies that were queued must be over before anything is unmapped, also after a failure. */
static cumr_status copy_each(shift *self, step act) {
    cumr_saved_error error;
    cumr_error_save(&error, for_each_chosen(self, act));
    CUMR_TRY(CUMR_DRIVER(stream_synchronize, self->stream));
    return cumr_error_restore(&error);
}

static cumr_status fall_asleep(shift *self) {
    if (self->discards) return put_away(self);
    CUMR_TRY(for_each_chosen(self, allocate_copy));
    CUMR_TRY(copy_each(self, save));
    return put_away(self);
}

static cumr_status add_to_lack(shift *self, virtual_mapping *mapping) {
    const virtual_chunk *chunk = mapping->chunk;
    if (chunk->chosen_by == mapping && !chunk->physical && virtual_home(chunk) != CUMR_NO_DEVICE)
        self->lack += chunk->size;
    return CUMR_OK;
}

static cumr_status take_back(shift *self, virtual_mapping *mapping) {
    (void)self;
    virtual_chunk *chunk = mapping->chunk;
    if (chunk->physical) return CUMR_OK;
    return cumr_physical_create(&chunk->properties, chunk->size, &chunk->physical);
}

/* All of it before any is mapped, so that a waking that finds too little leaves no trace. */
static cumr_status take_all_back(shift *self) {
    self->lack = 0;
    for_each_chosen(self, add_to_lack);
    if (cumr_footprint_room(self->mr->context->ordinal, self->lack) < self->lack)
        return CUMR_ERROR_OUT_OF_MEMORY;
    return for_each_chosen(self, take_back);
}

/* One chunk's copy runs while the next is mapped. */
static cumr_status restore(shift *self, virtual_mapping *mapping) {
    const virtual_chunk *chunk = mapping->chunk;
    CUMR_TRY(virtual_map(mapping, NULL));
    if (chunk->chosen_by != mapping || !chunk->is_saved) return CUMR_OK;
    if (chunk->access.self != CUMR_ACCESS_READ_WRITE)
        CUMR_TRY(set_own_access(mapping, CUMR_ACCESS_READ_WRITE));
    return CUMR_DRIVER(copy, mapping->start, (uintptr_t)chunk->copy, chunk->size, self->stream);
}

static cumr_status restrict_again(shift *self, virtual_mapping *mapping) {
    (void)self;
    cumr_access access = mapping->chunk->access.self;
    return access == CUMR_ACCESS_READ_WRITE ? CUMR_OK : set_own_access(mapping, access);
}

static cumr_status mark_awake(shift *self, virtual_mapping *mapping) {
    (void)self;
    mapping->chunk->is_asleep = false;
    mapping->chunk->tag = mapping->chunk->tag_on_waking;
    return CUMR_OK;
}

static cumr_status wake_up(shift *self) {
    cumr_error_clear(); /* the limit sets no text, and an earlier call's would mislead */
    cumr_status status = take_all_back(self);
    if (status == CUMR_OK) status = copy_each(self, restore);
    if (status == CUMR_OK) status = for_each_chosen(self, restrict_again);
    if (status == CUMR_OK) return for_each_chosen(self, mark_awake);
    CUMR_CLEAN_UP(status,
                  cumr_driver_destroyed(put_away(self),
                                        "the memory of a failed waking, until the next sleep"));
    if (!cumr_source_is_exhausted(status)) return status;
    cumr_source_out_of_memory(self->mr, self->bytes);
    return CUMR_FAIL(status, "%s, so all of it sleeps on", cumr_last_error());
}

static cumr_status shift_in_scope(shift *self) {
    CUMR_TRY(CUMR_DRIVER(stream_create, &self->stream, CU_STREAM_NON_BLOCKING));
    cumr_status status = self->is_waking ? wake_up(self) : fall_asleep(self);
    return CUMR_CLEAN_UP(
        status, cumr_driver_destroyed(CUMR_DRIVER(stream_destroy, self->stream), "a stream"));
}

/* Any stream may be using the memory, so a sleep waits for the whole of each device. */
static cumr_status shift_locked(shift *self, cumr_tag_id tag) {
    uint64_t devices = 0;
    self->bytes = 0;
    self->left = (cumr_left_awake){0};
    for (size_t i = 0; i < self->all.count; i++) devices |= choose(self, mappings_of(self, i), tag);
    for (; devices && !self->is_waking; devices &= devices - 1)
        CUMR_TRY(cumr_device_sync(__builtin_ctzll(devices)));
    if (!self->bytes) return CUMR_OK;
    return CUMR_IN_SCOPE(self->mr->context, shift_in_scope(self));
}

static cumr_status shift_once(shift *self, cumr_tag_id tag) {
    cumr_deferred_finish();
    for (size_t i = 0; i < self->all.count; i++) virtual_lock(self->all.items[i]);
    cumr_status status = shift_locked(self, tag);
    for (size_t i = 0; i < self->all.count; i++) virtual_unlock(self->all.items[i], CUMR_OK);
    return status;
}

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t) * (cumr_resource *const *)left;
    uintptr_t b = (uintptr_t) * (cumr_resource *const *)right;
    return (a > b) - (a < b);
}

/* All the virtual memory that mr stands on, or did before a reload, in the order of locking. */
static cumr_status find_resources(shift *self, cumr_resource *mr) {
    for (cumr_generation *at = cumr_generations_of(mr); at; at = at->next) {
        if (!cumr_holds_enter(&at->holds)) continue;
        cumr_status status =
            cumr_find_beneath(at->holds.resource, cumr_is_of_kind, &virtual_ops, &self->all);
        cumr_holds_leave(&at->holds, 1);
        if (status == CUMR_ERROR_OUT_OF_MEMORY) return status;
    }
    cumr_status status = self->all.count ? CUMR_OK : cumr_find_all(mr, &virtual_ops, &self->all);
    /* A Router may only not have been asked for virtual memory yet. */
    if (status == CUMR_ERROR_INVALID_ARGUMENT && cumr_resource_has_router(mr)) return CUMR_OK;
    CUMR_TRY(status);
    qsort(self->all.items, self->all.count, sizeof(cumr_resource *), by_address);
    self->mr = self->all.items[0];
    return CUMR_OK;
}

static cumr_status run(shift self, cumr_resource *mr, const char *name, size_t *bytes,
                       cumr_left_awake *left) {
    cumr_tag_id tag;
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_tag_intern(name, &tag));
    cumr_status status = find_resources(&self, mr);
    if (status == CUMR_OK && self.all.count) {
        cumr_wait wait = cumr_wait_begin();
        status = shift_once(&self, tag);
        if (status == CUMR_ERROR_OUT_OF_MEMORY && cumr_resource_make_room(self.mr))
            status = shift_once(&self, tag);
        while (status == CUMR_ERROR_OUT_OF_MEMORY && self.lack &&
               cumr_ask_and_wait(&wait, cumr_device_of_memory(self.mr), self.lack))
            status = shift_once(&self, tag);
    }
    if (status == CUMR_OK && left)
        status = cumr_write_struct("left_awake", &self.left, sizeof self.left, left);
    if (status == CUMR_OK && bytes) *bytes = self.bytes;
    return cumr_found_drop(&self.all, status);
}

cumr_status cumr_virtual_sleep(cumr_resource *mr, const cumr_sleep_options *options,
                               size_t *bytes) {
    if (bytes) *bytes = 0;
    CUMR_REQUIRE(mr);
    cumr_sleep_options own;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    const cumr_left_awake none = {0};
    if (own.left_awake)
        CUMR_TRY(cumr_write_struct("left_awake", &none, sizeof none, own.left_awake));
    return run((shift){.discards = own.discard}, mr, own.tag, bytes, own.left_awake);
}

cumr_status cumr_virtual_wake(cumr_resource *mr, const cumr_wake_options *options, size_t *bytes) {
    if (bytes) *bytes = 0;
    CUMR_REQUIRE(mr);
    cumr_wake_options own;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    return run((shift){.is_waking = true}, mr, own.tag, bytes, NULL);
}

static cumr_status free_idle_copies(const virtual_resource *self) {
    for (const virtual_mapping *at = self->mappings; at; at = at->older)
        if (at->chunk && !(at->chunk->is_asleep && at->chunk->is_saved))
            CUMR_TRY(virtual_free_copy(at->chunk));
    return CUMR_OK;
}

cumr_status virtual_trim(cumr_resource *mr, size_t keep_bytes) {
    (void)keep_bytes; /* which is of device memory */
    if (!virtual_has_copies(mr) || cumr_stream_any_capturing(mr->context)) return CUMR_OK;
    virtual_lock(mr);
    return virtual_unlock(mr, CUMR_IN_SCOPE(mr->context, free_idle_copies((virtual_resource *)mr)));
}
