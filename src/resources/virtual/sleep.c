/* Virtual memory as a sleeper. A chunk sleeps as a whole, in every mapping of it, and the ranges
 * stay reserved. */
#include "resources/virtual/virtual.h"

static cumr_status find(cumr_resource *source, cumr_side *side, cumr_found *sleepers) {
    (void)side;
    return cumr_found_add(sleepers, source);
}

static void lock(cumr_resource *mr) {
    virtual_lock(mr);
}

static void unlock(cumr_resource *mr) {
    for (virtual_mapping *at = ((virtual_resource *)mr)->mappings; at; at = at->older) {
        at->is_listed = false;
        if (!at->is_torn) at->chunk->chosen_by = NULL;
    }
    virtual_unlock(mr, CUMR_OK);
}

/* The count that a chunk which the side asks for goes to if it has to stay awake; else NULL. Memory
 * that another process may have would stay taken, and no longer be the same. */
static size_t *cause_to_stay(cumr_side *side, const virtual_chunk *chunk, bool is_covered) {
    if (chunk->is_imported) return &side->left.imported;
    if (chunk->physical->is_exported) return &side->left.exported;
    if (!is_covered) return &side->left.other_tags;
    return cumr_stays_awake(chunk->tag) ? &side->left.in_use : NULL;
}

static cumr_status add(cumr_side *side, virtual_mapping *mapping, cumr_tag_id tag) {
    virtual_chunk *chunk = mapping->chunk;
    cumr_resource *mr = &mapping->owner->base;
    int home = virtual_home(chunk);
    chunk->chosen_by = mapping;
    mapping->next_alias = NULL;
    mapping->is_listed = true;
    side->devices |=
        chunk->access.peers | cumr_mapping_peers(home) | (uint64_t)1 << mr->context->ordinal;
    return cumr_side_add(side, &(cumr_extent){mr, mr, chunk, &chunk->slumber, mapping->start,
                                              chunk->size, chunk->size, tag, home == CUMR_NO_DEVICE,
                                              chunk->physical != NULL, 0});
}

static cumr_status consider(cumr_side *side, virtual_mapping *mapping) {
    virtual_chunk *chunk = mapping->chunk;
    if (!chunk->slumber.is_asleep) chunk->tag_asleep = chunk->tag;
    bool is_covered = cumr_side_covers(side, chunk->tag_asleep);
    if (side->is_waking)
        return is_covered && chunk->slumber.is_asleep ? add(side, mapping, chunk->tag_asleep)
                                                      : CUMR_OK;
    bool has_served = !side->is_from_outside && virtual_tags_have(&chunk->served, side->tag);
    if (!chunk->physical || !(is_covered || has_served)) return CUMR_OK;
    size_t *cause = cause_to_stay(side, chunk, is_covered);
    if (!cause) return add(side, mapping, chunk->tag_asleep);
    cumr_side_leave_awake(side, cause, chunk->size);
    return CUMR_OK;
}

/* A chunk is considered once, and its copy goes by the first of its mappings. */
static cumr_status choose(cumr_resource *mr, cumr_side *side) {
    virtual_mapping *mappings = ((virtual_resource *)mr)->mappings;
    for (virtual_mapping *at = mappings; at; at = at->older)
        if (!at->is_torn) at->chunk->is_considered = at->chunk->chosen_by != NULL;
    for (virtual_mapping *at = mappings; at; at = at->older) {
        if (at->is_torn) continue;
        virtual_mapping *first = at->chunk->chosen_by;
        if (first && !at->is_listed) {
            at->is_listed = true;
            at->next_alias = first->next_alias;
            first->next_alias = at;
        }
        if (at->chunk->is_considered) continue;
        at->chunk->is_considered = true;
        CUMR_TRY(consider(side, at));
    }
    return CUMR_OK;
}

static cumr_status set_own_access(const virtual_mapping *mapping, cumr_access access) {
    return cumr_mapping_grant(mapping->start, mapping->chunk->size,
                              mapping->owner->base.context->ordinal, access);
}

static cumr_status make_readable(const cumr_extent *extent) {
    const virtual_chunk *chunk = extent->item;
    return chunk->access.self == CUMR_ACCESS_NONE
               ? set_own_access(chunk->chosen_by, CUMR_ACCESS_READ)
               : CUMR_OK;
}

static cumr_status put_away(const cumr_extent *extent, cumr_spare_page *spare) {
    virtual_chunk *chunk = extent->item;
    (void)spare;
    if (chunk->slumber.copy && !chunk->has_claim) {
        cumr_copies_change_claim(0, chunk->size);
        chunk->has_claim = true;
        ((virtual_resource *)extent->sleeper)->has_claims = true;
    }
    for (virtual_mapping *at = chunk->chosen_by; at; at = at->next_alias)
        CUMR_TRY(virtual_unmap(at));
    return cumr_physical_release(&chunk->physical);
}

static cumr_status take(const cumr_extent *extent, cumr_spare_page *spare) {
    virtual_chunk *chunk = extent->item;
    (void)spare;
    return chunk->physical
               ? CUMR_OK
               : cumr_physical_create(&chunk->properties, chunk->size, &chunk->physical);
}

static cumr_status map(const cumr_extent *extent) {
    const virtual_chunk *chunk = extent->item;
    CUMR_TRY(virtual_map(chunk->chosen_by, NULL));
    for (virtual_mapping *at = chunk->chosen_by->next_alias; at; at = at->next_alias)
        CUMR_TRY(virtual_map(at, NULL));
    return chunk->slumber.copy && chunk->access.self != CUMR_ACCESS_READ_WRITE
               ? set_own_access(chunk->chosen_by, CUMR_ACCESS_READ_WRITE)
               : CUMR_OK;
}

static cumr_status restrict_again(const cumr_extent *extent) {
    const virtual_chunk *chunk = extent->item;
    return chunk->access.self == CUMR_ACCESS_READ_WRITE
               ? CUMR_OK
               : set_own_access(chunk->chosen_by, chunk->access.self);
}

const cumr_sleep_ops virtual_sleep_ops = {.find = find,
                                          .lock = lock,
                                          .unlock = unlock,
                                          .choose = choose,
                                          .make_readable = make_readable,
                                          .put_away = put_away,
                                          .take = take,
                                          .map = map,
                                          .finish = restrict_again};

void virtual_drop_claim(virtual_chunk *chunk) {
    if (chunk->has_claim) cumr_copies_change_claim(chunk->size, 0);
    chunk->has_claim = false;
}

cumr_status virtual_trim(cumr_resource *mr, size_t keep_bytes) {
    (void)keep_bytes; /* which is of device memory */
    if (!((virtual_resource *)mr)->has_claims) return CUMR_OK;
    virtual_lock(mr);
    for (const virtual_mapping *at = ((virtual_resource *)mr)->mappings; at; at = at->older)
        if (at->chunk && !at->chunk->slumber.is_asleep) virtual_drop_claim(at->chunk);
    virtual_unlock(mr, CUMR_OK);
    cumr_copies_tidy();
    return CUMR_OK;
}
