/* Chunks of physical memory, and the chains of mappings over them. */
#include "core/device/footprint.h"
#include "resources/virtual/virtual.h"

/* The driver seldom has the addresses after a range free, so a range is made with room to double.
 */
#define MOST_HEADROOM ((size_t)64 << 30)

cumr_status virtual_chunk_wrap(cumr_physical *physical, const virtual_settings *settings,
                               virtual_chunk **chunk) {
    *chunk = malloc(sizeof **chunk);
    if (!*chunk) {
        cumr_physical_drop(&physical);
        return CUMR_NO_HOST_MEMORY();
    }
    **chunk = (virtual_chunk){.references = 1,
                              .physical = physical,
                              .size = physical->size,
                              .size_class = CUMR_LARGE,
                              .access = settings->access,
                              .properties = settings->properties,
                              .tag = settings->tag,
                              .context = settings->context,
                              .is_imported = physical->is_imported};
    return CUMR_OK;
}

cumr_status virtual_chunk_create(size_t size, const virtual_settings *settings,
                                 virtual_chunk **chunk) {
    cumr_physical *physical;
    size_t rounded =
        (size + settings->granularity - 1) / settings->granularity * settings->granularity;
    CUMR_TRY(cumr_physical_create(&settings->properties, rounded, &physical));
    return virtual_chunk_wrap(physical, settings, chunk);
}

static void free_chunk(virtual_chunk *chunk) {
    cumr_physical_abandon(&chunk->physical);
    cumr_slumber_end(&chunk->slumber, chunk->context, chunk->size);
    virtual_drop_claim(chunk);
    free(chunk);
}

/* After a failure the caller still has its reference, unless it gives up. */
static cumr_status release_chunk(virtual_chunk **chunk, bool gives_up) {
    cumr_status status = CUMR_OK;
    if (*chunk && --(*chunk)->references == 0) {
        status = cumr_physical_release(&(*chunk)->physical);
        (*chunk)->references = 1;
        if (status != CUMR_OK && !gives_up) return status;
        free_chunk(*chunk);
    }
    *chunk = NULL;
    return status;
}

void virtual_chunk_release(virtual_chunk *chunk) {
    CUMR_KEEPING_ERROR(cumr_driver_destroyed(release_chunk(&chunk, true), "physical memory"));
}

static void set_mapped(virtual_mapping *self, bool is_mapped) {
    if (self->is_mapped == is_mapped) return;
    self->is_mapped = is_mapped;
    self->owner->mapped_bytes += is_mapped ? self->chunk->size : -self->chunk->size;
    cumr_footprint_note_change();
}

cumr_status virtual_unmap(virtual_mapping *self) {
    if (self->is_mapped)
        CUMR_TRY(cumr_mapping_unmap(virtual_home(self->chunk), self->start, self->chunk->size));
    set_mapped(self, false);
    return CUMR_OK;
}

static void leak_if_mapped(const virtual_mapping *self) {
    if (self->is_mapped)
        cumr_mapping_unlist(virtual_home(self->chunk), self->start, self->chunk->size);
}

static cumr_status tear_down(virtual_mapping *self) {
    CUMR_TRY(virtual_unmap(self));
    self->is_torn = true;
    CUMR_TRY(release_chunk(&self->chunk, false));
    return cumr_address_free(&self->reserved, self->reserved_end - self->reserved);
}

static void forget(virtual_mapping *self) {
    *(self->newer ? &self->newer->older : &self->owner->mappings) = self->older;
    if (self->older) self->older->newer = self->newer;
    free(self);
}

cumr_status virtual_chain_release(virtual_mapping **last, bool gives_up) {
    cumr_saved_error error = {.status = CUMR_OK};
    while (*last && --(*last)->references == 0) {
        virtual_mapping *self = *last;
        cumr_status status = tear_down(self);
        self->references = 1;
        if (status != CUMR_OK && !gives_up) return status;
        if (status != CUMR_OK && error.status == CUMR_OK) cumr_error_save(&error, status);
        leak_if_mapped(self);
        release_chunk(&self->chunk, true);
        *last = self->previous;
        if (*last && status == CUMR_OK) (*last)->is_continued = false;
        forget(self);
    }
    *last = NULL;
    return cumr_error_restore(&error);
}

static cumr_status undo(virtual_mapping **last, cumr_status failure) {
    return CUMR_CLEAN_UP(failure,
                         cumr_driver_destroyed(virtual_chain_release(last, true), "a mapping"));
}

static void allow(cumr_placement *placement, uint64_t devices, cumr_access access) {
    if (access == CUMR_ACCESS_READ_WRITE) placement->writers |= devices;
    if (access == CUMR_ACCESS_READ) placement->readers |= devices;
}

/* The new mapping has nowhere to be yet. It takes over the reference in *last. */
static cumr_status append(virtual_resource *owner, virtual_mapping **last, virtual_chunk *chunk) {
    virtual_mapping *self = malloc(sizeof *self), *previous = *last;
    if (!self) return CUMR_NO_HOST_MEMORY();
    *self = (virtual_mapping){.references = 1,
                              .owner = owner,
                              .older = owner->mappings,
                              .previous = previous,
                              .chunk = chunk};
    if (self->older) self->older->newer = self;
    owner->mappings = self;
    chunk->references++;
    if (previous) {
        self->first = previous->first;
        self->start = virtual_end(previous);
        self->reserved_end = previous->reserved_end;
        previous->is_continued = true;
    }
    *last = self;
    return CUMR_OK;
}

static cumr_status reserve(virtual_mapping *self, size_t size, size_t alignment, CUdeviceptr hint) {
    size_t headroom = hint ? 0 : size < MOST_HEADROOM ? size : MOST_HEADROOM;
    cumr_status status = cumr_address_reserve(size + headroom, alignment, hint, &self->reserved);
    if (status == CUMR_ERROR_OUT_OF_MEMORY && headroom) {
        headroom = 0;
        status = cumr_address_reserve(size, alignment, 0, &self->reserved);
    }
    self->reserved_end = self->reserved + size + headroom;
    return status;
}

cumr_status virtual_map(virtual_mapping *self, bool *is_refused) {
    const virtual_chunk *chunk = self->chunk;
    cumr_placement placement = {
        .start = self->start, .range = self->first, .size_class = chunk->size_class};
    allow(&placement, (uint64_t)1 << self->owner->base.context->ordinal, chunk->access.self);
    allow(&placement, chunk->access.peers, chunk->access.peer);
    cumr_status status =
        self->is_mapped ? CUMR_OK : cumr_mapping_map(&placement, &chunk->physical, 1);
    if (is_refused) *is_refused = placement.is_refused;
    set_mapped(self, status == CUMR_OK);
    return status;
}

static cumr_status build(virtual_chunk *const *chunks, size_t count,
                         const virtual_settings *settings, virtual_mapping **last,
                         size_t *refused) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += chunks[i]->size;
    for (size_t i = 0; i < count; i++) {
        bool is_refused;
        CUMR_TRY(append(settings->owner, last, chunks[i]));
        if (!i) {
            CUMR_TRY(reserve(*last, total, settings->alignment, settings->hint));
            (*last)->first = (*last)->start = (*last)->reserved;
        }
        cumr_status status = virtual_map(*last, &is_refused);
        if (is_refused && refused) *refused = i;
        CUMR_TRY(status);
    }
    return CUMR_OK;
}

cumr_status virtual_chain_create(virtual_chunk *const *chunks, size_t count,
                                 const virtual_settings *settings, virtual_mapping **last,
                                 size_t *refused) {
    *last = NULL;
    cumr_status status = build(chunks, count, settings, last, refused);
    return status == CUMR_OK ? CUMR_OK : undo(last, status);
}

/* A mapping cannot straddle two ranges, so it needs room in this one or all of the next. */
static cumr_status place(virtual_mapping *self, const virtual_settings *settings, bool *fits) {
    *fits = self->chunk->size <= self->reserved_end - self->start;
    if (!*fits && self->start == self->reserved_end) {
        cumr_status status =
            reserve(self, self->chunk->size, settings->least_granularity, self->start);
        if (status != CUMR_ERROR_OUT_OF_MEMORY) CUMR_TRY(status);
        *fits = self->reserved == self->start;
    }
    return *fits ? virtual_map(self, NULL) : CUMR_OK;
}

/* Leaves *last NULL if the addresses are not free. */
static cumr_status extend_in_place(virtual_mapping *chain, virtual_chunk *chunk,
                                   const virtual_settings *settings, virtual_mapping **last) {
    bool fits = false;
    *last = NULL;
    if (chain->is_continued) return CUMR_OK;
    chain->references++;
    *last = chain;
    cumr_status status = append(settings->owner, last, chunk);
    if (status == CUMR_OK) status = place(*last, settings, &fits);
    return status == CUMR_OK && fits ? CUMR_OK : undo(last, status);
}

cumr_status virtual_chain_extend(virtual_mapping *chain, virtual_chunk *chunk,
                                 const virtual_settings *settings, virtual_mapping **last) {
    CUMR_TRY(extend_in_place(chain, chunk, settings, last));
    if (*last) return CUMR_OK;
    size_t count = 1;
    for (const virtual_mapping *at = chain; at; at = at->previous) count++;
    virtual_chunk **chunks = malloc(count * sizeof(virtual_chunk *));
    if (!chunks) return CUMR_NO_HOST_MEMORY();
    size_t index = count;
    chunks[--index] = chunk;
    for (const virtual_mapping *at = chain; at; at = at->previous) chunks[--index] = at->chunk;
    cumr_status status = virtual_chain_create(chunks, count, settings, last, NULL);
    free(chunks);
    return status;
}

void virtual_chain_abandon(virtual_mapping *last) {
    while (last && --last->references == 0) {
        virtual_mapping *self = last;
        last = self->previous;
        leak_if_mapped(self);
        if (self->chunk && --self->chunk->references == 0) free_chunk(self->chunk);
        forget(self);
    }
}
