/* A block for another process: the pages under it, which a VirtualMemoryResource imports. */
#include "resources/cache/family.h"

#include "resources/ipc/descriptor.h"
#include "resources/pages/mapped.h"

/* The pages under a live block stay where they are, so it takes no lock. */
cumr_status cache_export(cumr_resource *mr, const cumr_block *block, uintptr_t ptr, size_t size,
                         cumr_ipc_descriptor **descriptor) {
    const cache *self = cache_owner(mr, ptr);
    if (cache_is_asleep(mr, block)) return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, CUMR_ASLEEP_TEXT);
    const cache_range *range = cache_range_has(&self->small, ptr) ? &self->small : &self->large;
    cumr_physical *const *pages = &range->pages[(ptr - range->start) / range->page_size];
    cumr_ipc_header header = {
        .kind = CUMR_IPC_VIRTUAL, .size = size, .offset = (ptr - range->start) % range->page_size};
    size_t count = (header.offset + size + range->page_size - 1) / range->page_size;
    if (count > CUMR_IPC_MAX_CHUNKS)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "cannot export a buffer of %zu pages; the most is %d, so export slices",
                         count, CUMR_IPC_MAX_CHUNKS);
    for (size_t i = 0; i < count; i++)
        if (!pages[i]->is_exportable)
            return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                             "the driver refused to make the cache's pages exportable");
    cumr_ipc_descriptor *made;
    CUMR_TRY(cumr_ipc_name_device(mr->context, &header));
    CUMR_TRY(cumr_ipc_begin(&header, count, &made));
    cumr_status status = CUMR_OK;
    for (size_t i = 0; i < count && status == CUMR_OK; i++) {
        made->sizes[i] = range->page_size;
        status = cumr_physical_export(pages[i]->handle, i, &made->fds[i]);
    }
    CUMR_TRY(cumr_ipc_finish(made, status, descriptor));
    cumr_mapping_mark(mr->context->ordinal, ptr, ptr + size, true);
    return CUMR_OK;
}

cumr_status cache_refuse_import(cumr_resource *mr, cumr_block *block,
                                const cumr_ipc_descriptor *descriptor) {
    (void)mr, (void)block, (void)descriptor;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "a cache cannot import; a VirtualMemoryResource imports what a cache exports");
}
