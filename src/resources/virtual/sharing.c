/* Virtual memory between processes: a file descriptor for each chunk. */
#include "resources/ipc/descriptor.h"
#include "resources/virtual/virtual.h"

static cumr_status export_locked(cumr_resource *mr, const cumr_block *block, uintptr_t ptr,
                                 size_t size, cumr_ipc_descriptor **descriptor) {
    cumr_ipc_header header = {.kind = CUMR_IPC_VIRTUAL, .size = size};
    size_t count = 0;
    const virtual_mapping *last = NULL; /* of those that the range touches */
    CUMR_TRY(virtual_check_whole(block));
    for (const virtual_mapping *at = block->data; at; at = at->previous) {
        if (at->chunk->is_imported) return cumr_ipc_refuse_imported();
        if (at->start >= ptr + size || virtual_end(at) <= ptr) continue;
        if (!count++) last = at;
        header.offset = ptr - at->start;
    }
    if (count > CUMR_IPC_MAX_CHUNKS)
        return CUMR_FAIL(
            CUMR_ERROR_NOT_SUPPORTED,
            "cannot export a buffer of %zu chunks; the most is %d, so grow it in larger steps",
            count, CUMR_IPC_MAX_CHUNKS);
    cumr_ipc_descriptor *made;
    CUMR_TRY(cumr_ipc_name_device(mr->context, &header));
    CUMR_TRY(cumr_ipc_begin(&header, count, &made));
    cumr_status status = CUMR_OK;
    const virtual_mapping *at = last;
    for (size_t i = count; at && i-- > 0 && status == CUMR_OK; at = at->previous) {
        made->sizes[i] = at->chunk->size;
        status = cumr_physical_export(at->chunk->physical->handle, i, &made->fds[i]);
    }
    CUMR_TRY(cumr_ipc_finish(made, status, descriptor));
    for (; last && count--; last = last->previous) last->chunk->physical->is_exported = true;
    return CUMR_OK;
}

cumr_status virtual_export(cumr_resource *mr, const cumr_block *block, uintptr_t ptr, size_t size,
                           cumr_ipc_descriptor **descriptor) {
    virtual_lock(mr);
    return virtual_unlock(mr, export_locked(mr, block, ptr, size, descriptor));
}

static cumr_status check_sizes(const virtual_settings *settings,
                               const cumr_ipc_descriptor *descriptor) {
    size_t free_bytes, room;
    CUMR_TRY(CUMR_DRIVER(memory_get_info, &free_bytes, &room));
    for (size_t i = 0; i < descriptor->header.count; i++) {
        size_t size = descriptor->sizes[i];
        if (size % settings->least_granularity)
            return CUMR_IPC_REFUSE("chunk %zu has a size of %zu, which is not aligned to %zu", i,
                                   size, settings->least_granularity);
        if (size > room)
            return CUMR_IPC_REFUSE("chunk %zu has a size of %zu, which is more than the device has",
                                   i, size);
        room -= size;
    }
    return CUMR_OK;
}

/* A descriptor that was rebuilt from file descriptors names no device, so the driver is asked. */
static cumr_status import_chunk(const virtual_settings *settings,
                                const cumr_ipc_descriptor *descriptor, size_t index,
                                virtual_chunk **chunk) {
    cumr_physical *physical;
    CUMR_TRY(
        cumr_physical_import(descriptor->fds[index], descriptor->sizes[index], index, &physical));
    CUMR_TRY(virtual_chunk_wrap(physical, settings, chunk));
    if (cumr_physical_device(physical) == settings->context->ordinal) return CUMR_OK;
    return CUMR_IPC_REFUSE("chunk %zu is on another device than the resource's, %d", index,
                           settings->context->ordinal);
}

cumr_status virtual_import(cumr_resource *mr, cumr_block *block,
                           const cumr_ipc_descriptor *descriptor) {
    const virtual_settings *settings = &((virtual_resource *)mr)->settings;
    size_t count = descriptor->header.count, refused = count;
    if (!mr->is_ipc_enabled)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "only a VirtualMemoryResource with the handle type posix_fd can import");
    CUMR_TRY(cumr_ipc_check_origin(mr->context, &descriptor->header, CUMR_IPC_VIRTUAL));
    CUMR_TRY(check_sizes(settings, descriptor));
    virtual_chunk **chunks = calloc(count, sizeof(virtual_chunk *));
    if (!chunks) return CUMR_NO_HOST_MEMORY();
    virtual_mapping *last = NULL;
    cumr_status status = CUMR_OK;
    virtual_lock(mr);
    for (size_t i = 0; i < count && status == CUMR_OK; i++)
        status = import_chunk(settings, descriptor, i, &chunks[i]);
    if (status == CUMR_OK) status = virtual_chain_create(chunks, count, settings, &last, &refused);
    if (refused < count)
        status = CUMR_IPC_REFUSE("chunk %zu has a size of %zu, which is not that of its allocation",
                                 refused, descriptor->sizes[refused]);
    for (size_t i = 0; i < count; i++) virtual_chunk_release(chunks[i]);
    free(chunks);
    CUMR_TRY(virtual_unlock(mr, status));
    block->ptr = last->first + descriptor->header.offset;
    block->data = last;
    return CUMR_OK;
}
