/* VirtualMemoryResource. A block's memory is a chain of mappings, and its data is the last of them.
 * Growing adds one, so blocks that are aliases share the beginning of a chain; a chain that had to
 * move is a new one over the same chunks. */
#ifndef CUMR_RESOURCES_VIRTUAL_VIRTUAL_H
#define CUMR_RESOURCES_VIRTUAL_VIRTUAL_H

#include "resources/mapping.h"
#include "resources/resources.h"

typedef struct {
    cumr_access self, peer;
    uint64_t peers;
} virtual_access;

/* Options that have been checked, with nothing left to a default. */
typedef struct {
    cumr_context *context;
    CUmemAllocationProp properties;
    virtual_access access;
    size_t granularity, least_granularity;
    uintptr_t hint;
    size_t alignment;
} virtual_settings;

typedef struct {
    cumr_resource base;
    virtual_settings settings;
} virtual_resource;

typedef struct {
    atomic_size_t references;
    cumr_physical handle;
    size_t size;
    virtual_access access;
    bool is_imported;
} virtual_chunk;

typedef struct virtual_mapping {
    atomic_size_t references;
    struct virtual_mapping *previous;   /* a reference */
    virtual_chunk *chunk;               /* likewise */
    CUdeviceptr first, start;           /* of the chain, and of this */
    CUdeviceptr reserved, reserved_end; /* the range that it is in; reserved only if it owns that */
    atomic_bool is_continued;           /* the addresses after it are another's to map */
    bool is_mapped;
} virtual_mapping;

static inline CUdeviceptr virtual_end(const virtual_mapping *mapping) {
    return mapping->start + mapping->chunk->size;
}

/* virtual.c. A release that failed halfway leaves a kept block, which from_handle can hand out. */
cumr_status virtual_check_whole(const cumr_block *block);

/* options.c. With inherited, the options are those of a new chunk. */
cumr_status virtual_settle(cumr_context *context, const cumr_virtual_memory_options *options,
                           const virtual_settings *inherited, virtual_settings *settings);

/* chain.c. All run inside a scope. The first takes over the handle, also when it fails. */
cumr_status virtual_chunk_wrap(cumr_physical handle, size_t size, const virtual_settings *settings,
                               virtual_chunk **chunk);
cumr_status virtual_chunk_create(size_t size, const virtual_settings *settings,
                                 virtual_chunk **chunk);
void virtual_chunk_release(virtual_chunk *chunk);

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

#endif
