/* Trace. A free is noted before it goes upstream, so no row shows an address that is still live. */
#include "adaptors/adaptor.h"
#include "adaptors/trace_file.h"
#include "core/allocation/failure.h"
#include "core/allocation/neighbours.h"
#include "core/base/tag.h"
#include "core/base/values.h"
#include "core/lifetime/beneath.h"

#include <unistd.h>

enum { USUAL_RING = 1024, LARGEST_RING = 1 << 24 };

typedef struct {
    cumr_resource base;
    cumr_trace_file *file;
    char *dump_path;
    bool has_stacks;
    atomic_bool has_failed_to_dump;

    pthread_mutex_t dump_mutex;
    struct stat last_dump;

    /* They are the file's if there is one, which keeps that and the ring in one order. */
    cumr_lock *lock, own_lock;
    cumr_trace_clock *clock, own_clock;
    cumr_trace_entry *ring;
    size_t ring_size, next, remembered;
} trace;

/* Oldest first. The caller frees them; NULL, with the error set, without host memory. */
static cumr_trace_entry *copy_ring(trace *self, size_t *count) {
    cumr_lock_acquire(self->lock);
    *count = self->remembered;
    cumr_trace_entry *events = malloc((*count + 1) * sizeof *events);
    for (size_t i = 0; events && i < *count; i++)
        events[i] = self->ring[(self->next + self->ring_size - *count + i) % self->ring_size];
    cumr_lock_release(self->lock);
    if (!events) (void)CUMR_NO_HOST_MEMORY();
    return events;
}

static int device_of(const trace *self) {
    const cumr_context *context = self->base.context;
    return context ? context->ordinal : CUMR_NO_DEVICE;
}

static cumr_status dump_locked(trace *self, const char *path) {
    size_t count;
    cumr_trace_entry *events = copy_ring(self, &count);
    if (!events) return CUMR_ERROR_OUT_OF_MEMORY;
    cumr_status status = cumr_trace_file_dump(path, device_of(self), events, count);
    free(events);
    return status;
}

static cumr_status dump(trace *self, const char *path) {
    pthread_mutex_lock(&self->dump_mutex);
    cumr_status status = dump_locked(self, path);
    pthread_mutex_unlock(&self->dump_mutex);
    return status;
}

/* It replaces its own last dump, or a job that fails often would leave a file each time. */
static cumr_status dump_failure(trace *self) {
    struct stat file;
    const char *path = self->dump_path;
    pthread_mutex_lock(&self->dump_mutex);
    if (stat(path, &file) == 0 && cumr_is_file_as_left(&file, &self->last_dump) &&
        cumr_trace_path_standard_fd(path) < 0 && truncate(path, 0) != 0)
        self->last_dump = (struct stat){0};
    cumr_status status = dump_locked(self, path);
    if (status != CUMR_OK || stat(path, &self->last_dump) != 0) self->last_dump = (struct stat){0};
    pthread_mutex_unlock(&self->dump_mutex);
    return status;
}

static void report(cumr_status status) {
    if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
}

/* Field by field, since a copy of a struct that was just written waits for those stores. */
static inline void fill(cumr_trace_entry *entry, const cumr_trace_entry *from) {
    entry->thread = from->thread;
    entry->microseconds = from->microseconds;
    entry->size = from->size;
    entry->stream = from->stream;
    entry->tag = from->tag;
    entry->stack = from->stack;
    entry->action = from->action;
    entry->has_memory = false;
    entry->ptr = from->ptr;
}

__attribute__((always_inline)) static inline void note(trace *self, cumr_trace_action action,
                                                       const cumr_request *request,
                                                       const cumr_memory_state *memory) {
    bool has_stack = CUMR_UNLIKELY(self->has_stacks) && action != CUMR_TRACE_FREE;
    cumr_stack_id stack = has_stack ? cumr_stack_of_caller() : CUMR_NO_STACK;
    uint64_t thread = cumr_this_thread()->serial;
    cumr_lock *lock = self->lock;
    cumr_lock_acquire(lock);
    cumr_trace_entry *row = self->file ? cumr_trace_file_make_room(self->file) : NULL;
    const cumr_trace_entry entry = {thread,          cumr_trace_clock_microseconds(self->clock),
                                    request->size,   cumr_handle_to_show(request->order->handle),
                                    request->tag,    stack,
                                    (uint8_t)action, .ptr = request->ptr};
    cumr_trace_entry *slot = &self->ring[self->next++];
    fill(slot, &entry);
    if (row) fill(row, &entry);
    if (memory) cumr_trace_entry_set_memory(slot, memory);
    if (memory && row) *row = *slot;
    if (self->next > self->remembered) self->remembered = self->next;
    if (self->next == self->ring_size) self->next = 0;
    if (row) report(cumr_trace_file_unlock(self->file, action));
    else cumr_lock_release(lock);
}

static cumr_status allocated(cumr_resource *mr, cumr_request *request) {
    note((trace *)mr, CUMR_TRACE_ALLOCATE, request, NULL);
    return CUMR_OK;
}

static void failed(cumr_resource *mr, cumr_request *request) {
    trace *self = (trace *)mr;
    cumr_shortage shortage = {.size = request->size, .tag = request->tag, .order = request->order};
    cumr_memory_state memory;
    bool has_memory = cumr_device_of_memory(mr) != CUMR_NO_DEVICE && !cumr_driver_is_down;
    if (has_memory) cumr_examine_failure(mr, device_of(self), &shortage, &memory);
    note(self, CUMR_TRACE_ALLOCATE_FAILURE, request, has_memory ? &memory : NULL);
    cumr_status status = self->dump_path ? dump_failure(self) : CUMR_OK;
    if (!atomic_exchange(&self->has_failed_to_dump, status != CUMR_OK)) report(status);
}

static void releasing(cumr_resource *mr, cumr_request *request) {
    note((trace *)mr, CUMR_TRACE_FREE, request, NULL);
}

static void end(cumr_resource *mr) {
    trace *self = (trace *)mr;
    if (self->file) report(cumr_trace_file_close(self->file));
    cumr_stack_users -= self->has_stacks;
    free(self->dump_path);
    free(self->ring);
}

static const cumr_resource_ops ops = {
    .name = "Trace",
    .on = {.allocated = allocated, .failed = failed, .releasing = releasing},
    .end = end};

/* The file comes last, so that a failure leaves an older one as it was. */
static cumr_status set_up(trace *self, const cumr_trace_options *options) {
    char *path;
    pthread_mutex_init(&self->dump_mutex, NULL);
    self->lock = &self->own_lock;
    self->clock = &self->own_clock;
    self->has_stacks = options->stacks;
    cumr_stack_users += self->has_stacks;
    self->ring_size = options->ring ? options->ring : USUAL_RING;
    self->ring = calloc(self->ring_size, sizeof *self->ring);
    if (!self->ring) return CUMR_NO_HOST_MEMORY();
    CUMR_TRY(cumr_trace_path_expand(options->dump_path, device_of(self), &self->dump_path));
    CUMR_TRY(cumr_trace_path_expand(options->path, device_of(self), &path));
    cumr_status status =
        self->dump_path ? cumr_trace_file_check_dump(self->dump_path, path) : CUMR_OK;
    if (status == CUMR_OK) status = cumr_trace_path_divert(&self->dump_path);
    if (status == CUMR_OK) status = cumr_trace_path_divert(&path);
    if (status == CUMR_OK && path)
        status = cumr_trace_file_open(path, device_of(self), &self->file);
    if (self->file) {
        self->lock = cumr_trace_file_lock(self->file);
        self->clock = cumr_trace_file_clock(self->file);
    }
    free(path);
    return status;
}

cumr_status cumr_trace_create(cumr_resource *upstream, const cumr_trace_options *options,
                              cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    CUMR_REQUIRE(upstream);
    cumr_trace_options own;
    cumr_resource *made;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    if (own.ring > LARGEST_RING)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a ring has at most %d events, not %zu",
                         LARGEST_RING, own.ring);
    CUMR_TRY(cumr_adaptor_new(sizeof(trace), &ops, upstream, &made));
    cumr_status status = set_up((trace *)made, &own);
    if (status == CUMR_OK) *mr = made;
    else cumr_resource_release(made);
    return status;
}

cumr_status cumr_trace_flush(cumr_resource *mr) {
    CUMR_REQUIRE(mr);
    cumr_found traces;
    cumr_status status = CUMR_OK;
    CUMR_TRY(cumr_find_all(mr, &ops, &traces));
    for (size_t i = 0; i < traces.count; i++) {
        cumr_trace_file *file = ((trace *)traces.items[i])->file;
        cumr_status flushed = file ? cumr_trace_file_flush(file) : CUMR_OK;
        if (flushed != CUMR_OK) status = flushed;
    }
    return cumr_found_drop(&traces, status);
}

cumr_status cumr_trace_dump(cumr_resource *mr, const char *path) {
    CUMR_REQUIRE(mr);
    cumr_resource *one;
    char *expanded;
    CUMR_TRY(cumr_find_one(mr, &ops, &one));
    cumr_status status = cumr_trace_path_expand(path, device_of((trace *)one), &expanded);
    if (status == CUMR_OK) status = cumr_trace_path_divert(&expanded);
    if (status == CUMR_OK) status = dump((trace *)one, expanded);
    free(expanded);
    return cumr_done_with(one, status);
}

cumr_status cumr_trace_visit(cumr_resource *mr, cumr_trace_visitor visit, void *user) {
    CUMR_REQUIRE(mr);
    CUMR_REQUIRE(visit);
    cumr_resource *one;
    CUMR_TRY(cumr_find_one(mr, &ops, &one));
    size_t count;
    cumr_trace_entry *events = copy_ring((trace *)one, &count);
    CUMR_TRY(cumr_done_with(one, events ? CUMR_OK : CUMR_ERROR_OUT_OF_MEMORY));
    for (const cumr_trace_entry *at = events; at < events + count; at++)
        visit(user,
              &(cumr_trace_event){sizeof(cumr_trace_event), at->action, at->thread,
                                  at->microseconds, (void *)cumr_trace_entry_ptr(at), at->size,
                                  at->stream, cumr_tag_name(at->tag), cumr_stack_text(at->stack)});
    free(events);
    return CUMR_OK;
}
