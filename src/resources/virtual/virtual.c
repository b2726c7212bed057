/* The resource: allocating, growing and freeing. */
#include "resources/virtual/virtual.h"

#include "core/allocation/allocate.h"
#include "core/allocation/grow.h"
#include "core/allocation/neighbours.h"
#include "core/base/tag.h"
#include "core/device/charges.h"
#include "core/lifetime/buffer.h"
#include "core/lifetime/front.h"
#include "resources/virtual/interface.h"

/* A new chunk of that size, after chain if there is one. */
static cumr_status add_in_scope(virtual_mapping *chain, size_t size,
                                const virtual_settings *settings, virtual_mapping **last) {
    virtual_chunk *chunk;
    CUMR_TRY(virtual_chunk_create(size, settings, &chunk));
    if (!chain) chunk->size_class = cumr_size_class_of(size);
    cumr_status status = chain ? virtual_chain_extend(chain, chunk, settings, last)
                               : virtual_chain_create(&chunk, 1, settings, last, NULL);
    virtual_chunk_release(chunk);
    return status;
}

static cumr_status add_chunk(cumr_resource *mr, virtual_mapping *chain, size_t size,
                             const virtual_settings *settings, virtual_mapping **last) {
    if (size < CUMR_BEYOND_ANY_DEVICE) {
        cumr_status status = CUMR_IN_SCOPE(mr->context, add_in_scope(chain, size, settings, last));
        if (!cumr_source_is_exhausted(status)) return status;
    }
    cumr_source_out_of_memory(mr, size);
    return CUMR_ERROR_OUT_OF_MEMORY;
}

static cumr_status virtual_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    (void)order; /* the memory is ready at once, for every stream */
    virtual_mapping *last;
    virtual_settings settings = ((virtual_resource *)mr)->settings;
    settings.tag = block->tag;
    virtual_lock(mr);
    CUMR_TRY(virtual_unlock(mr, add_chunk(mr, NULL, block->size, &settings, &last)));
    block->ptr = last->first;
    block->data = last;
    return CUMR_OK;
}

/* The driver unmaps at once, whatever is queued, so the wait is ours to make. */
static cumr_status virtual_free(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    virtual_mapping *last = block->data;
    cumr_scope scope;
    bool has_claims = ((virtual_resource *)mr)->has_claims; /* a capture keeps memory pinned */
    if (has_claims && cumr_stream_any_capturing(mr->context)) return CUMR_PUT_OFF;
    cumr_status status = cumr_source_wait_for_release(order);
    virtual_lock(mr);
    if (status == CUMR_OK) status = cumr_scope_enter(&scope, mr->context);
    if (status == CUMR_OK)
        status = cumr_scope_leave(&scope, virtual_chain_release(&last, mr->is_ending));
    else if (cumr_driver_is_down) status = virtual_chain_release(&last, true);
    else if (cumr_source_is_done_with_block(mr, status)) virtual_chain_abandon(last);
    block->data = last;
    virtual_unlock(mr, CUMR_OK);
    if (has_claims) cumr_copies_tidy();
    return status;
}

static bool is_asleep(const cumr_block *block) {
    for (const virtual_mapping *at = block->data; at; at = at->previous)
        if (at->chunk && at->chunk->slumber.is_asleep) return true;
    return false;
}

static bool virtual_is_asleep(const cumr_resource *mr, const cumr_block *block) {
    virtual_lock(mr);
    bool answer = is_asleep(block);
    virtual_unlock(mr, CUMR_OK);
    return answer;
}

static void note_served(virtual_chunk *chunk, cumr_tag_id tag) {
    for (; tag != CUMR_NO_TAG; tag = cumr_tag_parent(tag))
        chunk->served.words[tag / 64 % VIRTUAL_TAG_WORDS] |= (uint64_t)1 << tag % 64;
}

/* A sleep by tag may discard, so memory that serves several tags goes by what they have in common.
 */
static void virtual_retag(cumr_resource *mr, cumr_block *block, cumr_tag_id tag, bool is_whole) {
    virtual_lock(mr);
    for (virtual_mapping *at = block->data; at && at->chunk; at = at->previous) {
        virtual_chunk *chunk = at->chunk;
        is_whole &= at->references == 1;
        if (is_whole && chunk->references == 1) {
            chunk->tag = tag;
            chunk->served = (virtual_tags){0};
        }
        note_served(chunk, chunk->tag);
        note_served(chunk, tag);
        while (!cumr_tag_is_within(tag, chunk->tag)) chunk->tag = cumr_tag_parent(chunk->tag);
    }
    virtual_unlock(mr, CUMR_OK);
}

cumr_status virtual_check_whole(const cumr_block *block) {
    const virtual_mapping *last = block->data;
    if (!last || last->is_torn || virtual_end(last) < block->ptr + block->capacity)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the buffer's memory is no longer all mapped, since its release failed");
    return is_asleep(block) ? CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, CUMR_ASLEEP_TEXT) : CUMR_OK;
}

static cumr_status check_access(const cumr_resource *mr, const cumr_block *block, uintptr_t ptr,
                                size_t size, int device, bool writes) {
    CUMR_TRY(virtual_check_whole(block));
    for (const virtual_mapping *at = block->data; at; at = at->previous) {
        if (at->start >= ptr + size || virtual_end(at) <= ptr) continue;
        if (cumr_mapping_peers(virtual_home(at->chunk)) >> device & 1) continue;
        const virtual_access *access = &at->chunk->access;
        bool is_peer = access->peers >> device & 1;
        cumr_access level = is_peer ? access->peer : access->self;
        if (level == CUMR_ACCESS_NONE || (writes && level == CUMR_ACCESS_READ))
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "device %d cannot %s this memory: its %s is %s",
                             is_peer ? device : mr->context->ordinal, writes ? "write" : "read",
                             is_peer ? "peer_access" : "self_access",
                             level == CUMR_ACCESS_NONE ? "none" : "read-only");
    }
    return CUMR_OK;
}

static cumr_status virtual_check_access(const cumr_resource *mr, const cumr_block *block,
                                        uintptr_t ptr, size_t size, int device, bool writes) {
    virtual_lock(mr);
    return virtual_unlock(mr, check_access(mr, block, ptr, size, device, writes));
}

static size_t reserved_bytes(cumr_resource *mr) {
    return ((virtual_resource *)mr)->mapped_bytes;
}

const cumr_resource_ops virtual_ops = {.name = "VirtualMemoryResource",
                                       .allocate = virtual_allocate,
                                       .free = virtual_free,
                                       .trim = virtual_trim,
                                       .reserved_bytes = reserved_bytes,
                                       .sleep = &virtual_sleep_ops,
                                       .is_asleep = virtual_is_asleep,
                                       .retag = virtual_retag,
                                       .check_access = virtual_check_access,
                                       .export_range = virtual_export,
                                       .import = virtual_import,
                                       .has_aliases = true};

cumr_status cumr_virtual_memory_resource_create(int device,
                                                const cumr_virtual_memory_options *options,
                                                cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    cumr_context *context;
    virtual_settings settings;
    CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(virtual_settle(context, options, NULL, &settings));
    bool is_on_host = settings.properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    CUMR_TRY(cumr_resource_new(sizeof(virtual_resource), &virtual_ops, context,
                               CUMR_DEVICE_ACCESSIBLE | (is_on_host ? CUMR_HOST_ACCESSIBLE : 0U),
                               mr));
    settings.owner = (virtual_resource *)*mr;
    settings.owner->settings = settings;
    settings.owner->mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    (*mr)->page_size = settings.granularity;
    (*mr)->is_ipc_enabled = settings.properties.requestedHandleTypes != 0;
    (*mr)->is_open = true;
    return CUMR_OK;
}

typedef struct {
    const cumr_block *original;
    size_t size;
    virtual_settings settings;
} modification;

static cumr_status modify_locked(cumr_resource *mr, cumr_block *block, const modification *wanted) {
    CUMR_TRY(virtual_check_whole(wanted->original));
    virtual_mapping *chain = wanted->original->data, *last = chain;
    size_t offset = wanted->original->ptr - chain->first; /* an import can have one */
    size_t mapped = virtual_end(chain) - wanted->original->ptr;
    size_t own = wanted->original->capacity;
    if (chain->chunk->is_imported && own < mapped && wanted->size > own)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "cannot grow an import that ends inside a chunk: the %zu bytes after it "
                         "are the exporter's",
                         mapped - own);
    if (wanted->size <= mapped) chain->references++;
    else CUMR_TRY(add_chunk(mr, chain, wanted->size - mapped, &wanted->settings, &last));
    block->ptr = last->first + offset;
    block->size = wanted->size;
    block->tag = wanted->settings.tag;
    block->data = last;
    return CUMR_OK;
}

static cumr_status make_modified(cumr_resource *mr, cumr_block *block, const void *wanted) {
    virtual_lock(mr);
    return virtual_unlock(mr, modify_locked(mr, block, wanted));
}

static cumr_status modify(cumr_buffer *own, cumr_holds *held, size_t size,
                          const cumr_virtual_memory_options *options, cumr_buffer **result) {
    cumr_resource *mr = own->resource;
    modification wanted = {.original = own->block, .size = size};
    CUMR_TRY(virtual_settle(mr->context, options, &((virtual_resource *)mr)->settings,
                            &wanted.settings));
    wanted.settings.tag = own->block->tag;
    cumr_order order = cumr_buffer_copy_order(own);
    cumr_wait wait = cumr_wait_begin();
    cumr_status status;
    do status = cumr_buffer_make(mr, held, &order, make_modified, &wanted, result);
    while (status == CUMR_ERROR_OUT_OF_MEMORY &&
           cumr_ask_and_wait(&wait, cumr_device_of_memory(mr), size - own->size));
    cumr_order_drop(&order);
    return status;
}

static cumr_status modify_beneath(cumr_buffer *own, size_t size, const void *options,
                                  cumr_buffer **result) {
    return modify(own, NULL, size, options, result);
}

static bool has_passed(const cumr_buffer *root, const cumr_buffer *own, const cumr_resource *mr) {
    while (root != own && root->resource != mr) root = root->block->backing;
    return root->resource == mr;
}

cumr_status cumr_virtual_modify(cumr_resource *mr, cumr_holds *held, cumr_buffer *buffer,
                                size_t size, const cumr_virtual_memory_options *options,
                                cumr_buffer **result) {
    cumr_buffer *root = (cumr_buffer *)cumr_buffer_root(buffer), *own = NULL;
    if (mr->ops != &virtual_ops && !mr->upstream)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the resource is a %s, not a VirtualMemoryResource", mr->ops->name);
    if (size > CUMR_MAX_SIZE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "size %zu is too large; was it a negative number?", size);
    if (root) CUMR_TRY(cumr_grow_find_source(root, &own));
    if (!own || !has_passed(root, own, mr))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the buffer %s",
                         buffer->size ? "is not this resource's own memory"
                                      : "is empty; allocate a new one");
    if (own->resource->ops != &virtual_ops)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the buffer is from a %s, not a VirtualMemoryResource",
                         own->resource->ops->name);
    if (root->ptr != buffer->ptr || root->size != buffer->size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the buffer is a slice; modify the whole");
    size = cumr_max(size, buffer->size);
    if (own == root) CUMR_TRY(modify(own, held, size, options, result));
    else CUMR_TRY(cumr_grow_through(root, size, modify_beneath, options, result));
    if (own != root && held && (*result)->held) cumr_holds_leave(held, 1);
    else if (own != root && held) (*result)->held = held;
    cumr_order order = cumr_buffer_copy_order(buffer);
    cumr_order_assign(&(*result)->order, &order);
    cumr_order_drop(&order);
    return CUMR_OK;
}

cumr_status cumr_virtual_modify_allocation(cumr_resource *mr, cumr_buffer *buffer, size_t size,
                                           const cumr_virtual_memory_options *options,
                                           cumr_buffer **result) {
    CUMR_REQUIRE_RESULT(result);
    CUMR_REQUIRE(mr);
    CUMR_REQUIRE(buffer);
    cumr_entry entry;
    const cumr_buffer *root = cumr_buffer_root(buffer);
    CUMR_TRY(cumr_resource_enter_own(mr, root ? root->resource : NULL, &entry));
    cumr_status status = cumr_virtual_modify(entry.mr, entry.holds, buffer, size, options, result);
    return status == CUMR_OK ? CUMR_OK : cumr_resource_leave(&entry, status);
}
