/* VirtualMemoryResource. A block's memory is a chain of mappings, and its data is the last of them.
 * Growing adds one, so blocks that are aliases share the beginning of a chain; a chain that had to
 * move is a new one over the same chunks. */
#pragma once

#include "core/sleep/sleeper.h"
#include "resources/pages/pages.h"
#include "resources/source/source.h"

typedef struct {
    cumr_access self, peer;
    uint64_t peers;
} virtual_access;

/* Options that have been checked, with nothing left to a default. */
typedef struct {
    struct virtual_resource *owner;
    cumr_context *context;
    CUmemAllocationProp properties;
    virtual_access access;
    size_t granularity, least_granularity;
    uintptr_t hint;
    size_t alignment;
    cumr_tag_id tag;
} virtual_settings;

typedef struct virtual_resource {
    cumr_resource base;
    virtual_settings settings;
    atomic_bool has_claims; /* on pinned memory, or once had */
    atomic_size_t mapped_bytes;
    /* For all its chunks and mappings. It is recursive, since a report may come back. */
    pthread_mutex_t mutex;
    struct virtual_mapping *mappings;
} virtual_resource;

/* A set of tags that may also answer yes for others, once a process has more than it has bits. */
enum { VIRTUAL_TAG_WORDS = 8 };
typedef struct {
    uint64_t words[VIRTUAL_TAG_WORDS];
} virtual_tags;

static inline bool virtual_tags_have(const virtual_tags *tags, cumr_tag_id tag) {
    return tags->words[tag / 64 % VIRTUAL_TAG_WORDS] >> tag % 64 & 1;
}

typedef struct {
    size_t references;
    cumr_physical *physical; /* NULL while it sleeps */
    size_t size;
    cumr_size_class size_class;
    virtual_access access;
    CUmemAllocationProp properties;
    cumr_tag_id tag;
    cumr_tag_id tag_asleep; /* it wakes by the tag that it slept by */
    virtual_tags served;    /* of all its parts so far, with those above them */
    const cumr_context *context;
    bool is_imported;
    bool has_claim; /* see core/sleep/copies.h */
    cumr_slumber slumber;
    bool is_considered;                /* these two during a sleep or a waking */
    struct virtual_mapping *chosen_by; /* the first of a list of its mappings */
} virtual_chunk;

typedef struct virtual_mapping {
    size_t references;
    virtual_resource *owner;
    struct virtual_mapping *older, *newer; /* in its list */
    struct virtual_mapping *previous;      /* a reference */
    virtual_chunk *chunk;                  /* likewise */
    CUdeviceptr first, start;              /* of the chain, and of this */
    CUdeviceptr reserved, reserved_end; /* the range that it is in; reserved only if it owns that */
    bool is_continued;                  /* the addresses after it are another's to map */
    struct virtual_mapping *next_alias; /* in that list */
    bool is_listed;
    bool is_mapped;
    bool is_torn; /* its release has got past the unmap */
} virtual_mapping;

static inline CUdeviceptr virtual_end(const virtual_mapping *mapping) {
    return mapping->start + mapping->chunk->size;
}

/* CUMR_NO_DEVICE on the host. */
static inline int virtual_home(const virtual_chunk *chunk) {
    const CUmemLocation *location = &chunk->properties.location;
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : CUMR_NO_DEVICE;
}

static inline void virtual_lock(const cumr_resource *mr) {
    pthread_mutex_lock(&((virtual_resource *)mr)->mutex);
}

static inline cumr_status virtual_unlock(const cumr_resource *mr, cumr_status status) {
    pthread_mutex_unlock(&((virtual_resource *)mr)->mutex);
    return status;
}

/* virtual.c */
extern const cumr_resource_ops virtual_ops;

/* Under the lock. Fails if the block is asleep, or is left over from a release that failed halfway.
 */
cumr_status virtual_check_whole(const cumr_block *block);

/* sleep.c */
extern const cumr_sleep_ops virtual_sleep_ops;
void virtual_drop_claim(virtual_chunk *chunk);
cumr_status virtual_trim(cumr_resource *mr, size_t keep_bytes);

/* options.c. With inherited, the options are those of a new chunk. */
cumr_status virtual_settle(cumr_context *context, const cumr_virtual_memory_options *options,
                           const virtual_settings *inherited, virtual_settings *settings);

/* chain.c. All run inside a scope and under the lock. The first takes over the memory, also when it
 * fails. */
cumr_status virtual_chunk_wrap(cumr_physical *physical, const virtual_settings *settings,
                               virtual_chunk **chunk);
cumr_status virtual_chunk_create(size_t size, const virtual_settings *settings,
                                 virtual_chunk **chunk);
void virtual_chunk_release(virtual_chunk *chunk);

/* Maps one that is not, with the chunk's access. is_refused may be NULL; see cumr_placement. */
cumr_status virtual_map(virtual_mapping *self, bool *is_refused);
cumr_status virtual_unmap(virtual_mapping *self);

/* Maps chunks in a new range. If the driver refuses one, *refused is its index. */
cumr_status virtual_chain_create(virtual_chunk *const *chunks, size_t count,
                                 const virtual_settings *settings, virtual_mapping **last,
                                 size_t *refused);

/* A chain with one more chunk, at the same address if that can be. */
cumr_status virtual_chain_extend(virtual_mapping *chain, virtual_chunk *chunk,
                                 const virtual_settings *settings, virtual_mapping **last);

/* After a failure, *last is what is left to release. With gives_up nothing is, whatever fails. */
cumr_status virtual_chain_release(virtual_mapping **last, bool gives_up);

/* Forgets a chain that cannot be unmapped. It needs no scope, and what it had stays counted. */
void virtual_chain_abandon(virtual_mapping *last);

/* sharing.c */
cumr_status virtual_export(cumr_resource *mr, const cumr_block *block, uintptr_t ptr, size_t size,
                           cumr_ipc_descriptor **descriptor);
cumr_status virtual_import(cumr_resource *mr, cumr_block *block,
                           const cumr_ipc_descriptor *descriptor);
