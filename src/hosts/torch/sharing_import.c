/* The receiver's mappings. Blocks that lie on the same pages of a sender share one. */
#include "hosts/torch/sharing.h"

#include "core/base/thread.h"
#include "hosts/torch/sharing_wire.h"
#include "resources/pages/pages.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    sharing_token sender;
    uint64_t span_serial, device;
} import_key;

struct cumr_torch_import {
    import_key key;
    size_t references;
    bool is_listed; /* unless another thread's import of the same pages came first */
    cumr_context *context;
    int home; /* the memory's device, which has another number if the sender sees other devices */
    CUdeviceptr start;
    size_t size, mapped_size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *imports;

static int by_key(const void *left, const void *right) {
    return memcmp(left, right, sizeof(import_key));
}

bool cumr_torch_is_own_handle(const char *bytes, size_t size) {
    size_t length = sizeof SHARING_MAGIC - 1;
    return bytes && size > length && memcmp(bytes, SHARING_MAGIC, length) == 0;
}

static cumr_status read_ticket(const char *bytes, size_t size, sharing_ticket *ticket) {
    if (!cumr_torch_is_own_handle(bytes, size))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the tensor's handle is not one of cumr's");
    if (bytes[offsetof(sharing_ticket, version)] != SHARING_VERSION)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "the tensor was sent by another version of cumr than " CUMR_VERSION);
    if (size != sizeof *ticket)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the tensor's handle has %zu bytes, not %zu",
                         size, sizeof *ticket);
    memcpy(ticket, bytes, size);
    return CUMR_OK;
}

/* A mapping keeps its memory, so the handles go at once. */
static cumr_status map_batch(cumr_torch_import *self, const cumr_ipc_descriptor *descriptor) {
    cumr_ipc_contents batch = {.struct_size = sizeof batch};
    cumr_physical *pages[SHARING_BATCH] = {0};
    cumr_placement place = {.start = self->start + self->mapped_size,
                            .range = self->start,
                            .size_class = CUMR_LARGE,
                            .writers = (uint64_t)1 << self->context->ordinal};
    size_t size = 0;
    CUMR_TRY(cumr_ipc_descriptor_get_contents(descriptor, &batch));
    for (size_t i = 0; i < batch.chunk_count; i++) size += batch.sizes[i];
    if (!size || batch.chunk_count > SHARING_BATCH || size > self->size - self->mapped_size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the sender's pages do not fit the tensor");
    cumr_status status = CUMR_OK;
    for (size_t i = 0; i < batch.chunk_count && status == CUMR_OK; i++)
        status = cumr_physical_import(batch.fds[i], batch.sizes[i], i, &pages[i]);
    if (status == CUMR_OK) status = cumr_mapping_map(&place, pages, batch.chunk_count);
    if (status == CUMR_OK) {
        self->home = cumr_physical_device(pages[0]);
        self->mapped_size += size;
    }
    for (size_t i = 0; i < batch.chunk_count; i++) cumr_physical_drop(&pages[i]);
    return status;
}

static cumr_status map_all(cumr_torch_import *self, const sharing_ticket *ticket) {
    while (self->mapped_size < self->size) {
        cumr_ipc_descriptor *descriptor = NULL;
        CUMR_TRY(sharing_ask(&(sharing_request){*ticket, self->mapped_size}, &descriptor));
        cumr_status status =
            self->start ? CUMR_OK : cumr_address_reserve(self->size, 0, 0, &self->start);
        if (status == CUMR_OK) status = map_batch(self, descriptor);
        cumr_ipc_descriptor_release(descriptor);
        CUMR_TRY(status);
    }
    return CUMR_OK;
}

static cumr_status unmap_all(cumr_torch_import *self) {
    if (self->mapped_size) CUMR_TRY(cumr_mapping_unmap(self->home, self->start, self->mapped_size));
    return cumr_address_free(&self->start, self->size);
}

static void destroy(cumr_torch_import *self) {
    cumr_saved_error error;
    cumr_scope scope;
    cumr_error_set_aside(&error);
    cumr_status status = cumr_scope_enter(&scope, self->context);
    if (status == CUMR_OK) status = cumr_scope_leave(&scope, unmap_all(self));
    else if (cumr_driver_is_down) status = unmap_all(self);
    cumr_driver_destroyed(status, "a tensor's import");
    cumr_error_restore(&error);
    free(self);
}

static cumr_torch_import *retain_listed(const import_key *key) {
    pthread_mutex_lock(&lock);
    cumr_torch_import **found = tfind(key, &imports, by_key), *self = found ? *found : NULL;
    if (self) self->references++;
    pthread_mutex_unlock(&lock);
    return self;
}

static void list(cumr_torch_import *self) {
    pthread_mutex_lock(&lock);
    cumr_torch_import **found = tsearch(self, &imports, by_key);
    self->is_listed = found && *found == self;
    pthread_mutex_unlock(&lock);
}

static void release(cumr_torch_import *self) {
    pthread_mutex_lock(&lock);
    bool is_last = !--self->references;
    if (is_last && self->is_listed) tdelete(self, &imports, by_key);
    pthread_mutex_unlock(&lock);
    if (is_last) destroy(self);
}

static cumr_status create(const import_key *key, const sharing_ticket *ticket,
                          cumr_torch_import **made) {
    cumr_context *context;
    cumr_scope scope;
    CUMR_TRY(cumr_context_get((int)key->device, &context));
    cumr_torch_import *self = malloc(sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    *self = (cumr_torch_import){*key, 1, .context = context, .size = ticket->span_size};
    *made = self;
    CUMR_TRY(cumr_scope_enter(&scope, context));
    CUMR_TRY(cumr_scope_leave(&scope, map_all(self, ticket)));
    list(self);
    return CUMR_OK;
}

/* The sender is asked even if the pages are mapped, since another block may lie there by now. */
cumr_status cumr_torch_import_open(const char *bytes, size_t size, int device,
                                   cumr_torch_import **import, void **ptr) {
    sharing_ticket ticket;
    CUMR_REQUIRE(import);
    CUMR_REQUIRE(ptr);
    *import = NULL;
    *ptr = NULL;
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_check_device_number(device));
    CUMR_TRY(read_ticket(bytes, size, &ticket));
    CUMR_TRY(sharing_ask(&(sharing_request){ticket, SHARING_NO_PAGES}, NULL));
    import_key key = {ticket.sender, ticket.span_serial, (uint64_t)device};
    cumr_torch_import *self = retain_listed(&key);
    cumr_status status = self ? CUMR_OK : create(&key, &ticket, &self);
    if (status != CUMR_OK) {
        if (self) destroy(self);
        return status;
    }
    *import = self;
    *ptr = (void *)self->start;
    return CUMR_OK;
}

/* If the wait fails, as it does during a capture, the pages stay: work may still use them. */
void cumr_torch_import_close(cumr_torch_import *import) {
    cumr_saved_error error;
    if (!import || cumr_is_forked) return;
    cumr_error_set_aside(&error);
    cumr_status status =
        CUMR_IN_SCOPE(import->context, cumr_driver_check(cumr_driver.context_synchronize(),
                                                         cumr_driver_name_context_synchronize));
    if (cumr_driver_destroyed(status, "a tensor's import")) release(import);
    cumr_error_restore(&error);
}
