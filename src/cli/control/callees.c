/* Asking many processes at once. */
#include "cli/control/survey.h"

#include "core/base/lock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

void *list_append(void *list_address, size_t *count, size_t item_size) {
    char *items;
    memcpy(&items, list_address, sizeof items);
    if (!(*count & (*count - 1))) items = realloc(items, (*count ? 2 * *count : 1) * item_size);
    if (!items) return NULL;
    memcpy(list_address, &items, sizeof items);
    return memset(items + (*count)++ * item_size, 0, item_size);
}

static cumr_status add(const char *name, void *user) {
    callees *self = user;
    uint64_t id = cumr_call_id_of(name);
    if (!id) return CUMR_OK;
    cumr_call *call = list_append(&self->calls, &self->count, sizeof *call);
    if (!call) return CUMR_NO_HOST_MEMORY();
    call->id = id;
    return CUMR_OK;
}

cumr_status callees_list(callees *self) {
    struct rlimit files;
    *self = (callees){0};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    CUMR_TRY(cumr_folder_prepare());
    return cumr_folder_visit(CUMR_SOCKET_SUFFIX, add, self);
}

void callees_ask(callees *self, int pid, cumr_call_request *request, int64_t patience) {
    for (cumr_call *call = self->calls; call < self->calls + self->count; call++) {
        cumr_call_connect(call, call->id);
        if (!pid || call->pid == pid) cumr_call_send(call, request);
        else cumr_call_end(call);
    }
    int64_t deadline = cumr_now() + patience;
    while (cumr_calls_wait(self->calls, self->count, deadline) && cumr_now() < deadline) continue;
}

void callees_free(callees *self) {
    for (size_t i = 0; i < self->count; i++) cumr_call_end(&self->calls[i]);
    free(self->calls);
}
