/* The sender's record of its shared blocks, and the export of their pages. */
#include "hosts/torch/sharing.h"

#include "core/base/thread.h"
#include "hosts/torch/sharing_wire.h"
#include "resources/pages/mapped.h"
#include "resources/pages/pages.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(sharing_ticket) <= CUMR_TORCH_HANDLE_ROOM, "a handle holds a ticket");
_Static_assert(sizeof(sharing_ticket) != CU_IPC_HANDLE_SIZE,
               "PyTorch takes any handle of that size for the driver's");

/* Pages stay where they are while a block lives on them. So blocks on the same pages can have one
 * serial, by which a receiver maps those only once, and the serial ends with the last of them. */
typedef struct {
    uintptr_t start, end;
    int device;
    uint64_t serial;
    size_t block_count;
} span;

typedef struct {
    uintptr_t address;
    sharing_token nonce;
    span *pages;
} shared_block;

/* Under the server's lock. */
static void *blocks, *spans;
static uint64_t last_serial;

/* Each record begins with its key, and any order will do. */
static int by_address(const void *left, const void *right) {
    return memcmp(left, right, offsetof(shared_block, nonce));
}

static int by_extent(const void *left, const void *right) {
    return memcmp(left, right, offsetof(span, device));
}

static shared_block *find_block(uintptr_t address) {
    shared_block **found = tfind(&(shared_block){.address = address}, &blocks, by_address);
    return found ? *found : NULL;
}

typedef struct {
    uintptr_t start, end;
    bool has_gap, has_import, has_private_page;
} survey;

static void survey_page(void *user, const cumr_mapped *page) {
    survey *self = user;
    if (!self->end) self->start = self->end = page->start;
    self->has_gap |= page->start != self->end;
    self->has_import |= page->is_imported;
    self->has_private_page |= !page->is_exportable;
    self->end = page->start + page->size;
}

#define REFUSE(text)                                                                               \
    CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "cannot send this tensor to another process: " text)

static cumr_status measure_span(int device, uintptr_t start, uintptr_t end, span *measured) {
    survey found = {0};
    cumr_mapped_visit(device, start, end, survey_page, &found);
    if (found.has_gap || found.start > start || found.end < end)
        return REFUSE("its memory is from a driver pool or cuMemAlloc, or managed, or the host's. "
                      "The policy must take it from a CachingMemoryResource, or from a "
                      "VirtualMemoryResource with the handle type posix_fd");
    if (found.has_import) return REFUSE("its memory is imported itself; send a clone");
    if (found.has_private_page)
        return REFUSE("its pages cannot be exported. The device must support the handle type "
                      "posix_fd, and a VirtualMemoryResource must ask for it");
    *measured = (span){.start = found.start, .end = found.end, .device = device};
    return CUMR_OK;
}

static span *join_span(const span *measured) {
    span *made = malloc(sizeof *made);
    if (!made) return NULL;
    *made = *measured;
    made->serial = ++last_serial;
    span **found = tsearch(made, &spans, by_extent), *joined = found ? *found : NULL;
    if (joined != made) free(made);
    if (joined) joined->block_count++;
    return joined;
}

static void discard_block(shared_block *block) {
    if (block->pages && !--block->pages->block_count) {
        tdelete(block->pages, &spans, by_extent);
        free(block->pages);
    }
    free(block);
}

static cumr_status add_block(int device, uintptr_t address, size_t size, shared_block **added) {
    span measured;
    sharing_token nonce;
    CUMR_TRY(measure_span(device, address, address + size, &measured));
    CUMR_TRY(sharing_token_draw(&nonce));
    shared_block *block = malloc(sizeof *block);
    if (!block) return CUMR_NO_HOST_MEMORY();
    *block = (shared_block){address, nonce, join_span(&measured)};
    if (!block->pages || !tsearch(block, &blocks, by_address)) {
        discard_block(block);
        return CUMR_NO_HOST_MEMORY();
    }
    cumr_mapping_mark(device, address, address + size, true);
    *added = block;
    return CUMR_OK;
}

typedef struct {
    uintptr_t next;
    int fds[SHARING_BATCH];
    size_t sizes[SHARING_BATCH], count;
    cumr_status status;
} batch;

static void export_page(void *user, const cumr_mapped *page) {
    batch *self = user;
    if (self->status != CUMR_OK || self->count == SHARING_BATCH || page->start != self->next)
        return;
    self->status = cumr_physical_export(page->physical, self->count, &self->fds[self->count]);
    if (self->status != CUMR_OK) return;
    self->sizes[self->count++] = page->size;
    self->next += page->size;
}

static cumr_status export_from(const span *pages, uintptr_t start, cumr_ipc_descriptor **exported) {
    enum { LOOKAHEAD = 1 << 30 }; /* so that the visits for a huge block take linear time */
    cumr_context *context;
    cumr_scope scope;
    batch made = {.next = start};
    CUMR_TRY(cumr_context_get(pages->device, &context));
    CUMR_TRY(cumr_scope_enter(&scope, context));
    uintptr_t end = pages->end - start > LOOKAHEAD ? start + LOOKAHEAD : pages->end;
    cumr_mapped_visit(pages->device, start, end, export_page, &made);
    cumr_status status = cumr_scope_leave(&scope, made.status);
    if (status == CUMR_OK && !made.count)
        status = CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "its memory is not mapped now");
    if (status == CUMR_OK)
        status = cumr_ipc_descriptor_from_fds(made.fds, made.sizes, made.count, 0, 0, exported);
    while (made.count) close(made.fds[--made.count]);
    return status;
}

static bool is_same_secret(const sharing_token *a, const sharing_token *b) {
    return !((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]));
}

static cumr_status answer(const sharing_request *request, cumr_ipc_descriptor **exported) {
    const shared_block *block = find_block(request->ticket.address);
    if (!block || !is_same_secret(&block->nonce, &request->ticket.nonce))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "it has been freed");
    const span *pages = block->pages;
    size_t size = pages->end - pages->start;
    bool wants_pages = request->offset != SHARING_NO_PAGES;
    if (request->ticket.span_serial != pages->serial || request->ticket.span_size != size ||
        (wants_pages && request->offset >= size))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the handle is damaged");
    return wants_pages ? export_from(pages, pages->start + request->offset, exported) : CUMR_OK;
}

static cumr_status share(int device, uintptr_t address, size_t size, cumr_torch_handle *handle) {
    sharing_ticket ticket = {SHARING_MAGIC, SHARING_VERSION, .process = (uint64_t)getpid()};
    shared_block *block = find_block(address);
    CUMR_TRY(sharing_server_start(answer, &ticket.sender));
    if (!block) CUMR_TRY(add_block(device, address, size, &block));
    ticket.nonce = block->nonce;
    ticket.address = address;
    ticket.span_serial = block->pages->serial;
    ticket.span_size = block->pages->end - block->pages->start;
    memcpy(handle->bytes, &ticket, sizeof ticket);
    handle->size = sizeof ticket;
    handle->offset = (ptrdiff_t)(address - block->pages->start);
    return CUMR_OK;
}

cumr_status cumr_torch_share(int device, void *ptr, size_t size, cumr_torch_handle *handle) {
    CUMR_REQUIRE(handle);
    *handle = (cumr_torch_handle){0};
    CUMR_REQUIRE(ptr);
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_check_device_number(device));
    if (!size || size > UINTPTR_MAX - (uintptr_t)ptr)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "cannot share a block of %zu bytes", size);
    CUMR_TRY(cumr_backend_load()); /* first, so that the server stops before the driver does */
    sharing_server_lock();
    cumr_status status = share(device, (uintptr_t)ptr, size, handle);
    sharing_server_unlock();
    return status;
}

void cumr_torch_unshare(void *ptr) {
    if (cumr_is_forked) return;
    sharing_server_lock();
    shared_block *block = find_block((uintptr_t)ptr);
    if (block) {
        tdelete(block, &blocks, by_address);
        discard_block(block);
    }
    sharing_server_unlock();
}
