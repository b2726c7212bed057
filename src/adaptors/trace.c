/* Trace. A free is noted before it goes upstream, so no row shows an address that is still live. */
#include "adaptors/adaptor.h"
#include "adaptors/trace_file.h"
#include "core/tag.h"

#include <time.h>
#include <unistd.h>

enum { USUAL_RING = 1024, LARGEST_RING = 1 << 24 };

typedef struct {
    cumr_adaptor adaptor;
    cumr_trace_file *file;
    char *dump_path;
    atomic_bool has_failed_to_dump;

    pthread_mutex_t mutex; /* it keeps the file and the ring in one order */
    cumr_trace_event *ring;
    size_t ring_size;
    uint64_t event_count;
    struct stat last_dump;
} trace;

static size_t remembered(const trace *self) {
    return self->event_count < self->ring_size ? self->event_count : self->ring_size;
}

static const cumr_trace_event *event_at(const trace *self, size_t index) {
    return &self->ring[(self->event_count - remembered(self) + index) % self->ring_size];
}

static int device_of(const trace *self) {
    const cumr_context *context = self->adaptor.base.context;
    return context ? context->ordinal : CUMR_NO_DEVICE;
}

static cumr_status dump_locked(const trace *self, const char *path) {
    cumr_trace_file *file;
    CUMR_TRY(cumr_trace_file_open(path, device_of(self), true, &file));
    for (size_t i = 0; i < remembered(self); i++) cumr_trace_file_append(file, event_at(self, i));
    cumr_status status = cumr_trace_file_flush(file), closed = cumr_trace_file_close(file);
    return status != CUMR_OK ? status : closed;
}

static cumr_status dump(trace *self, const char *path) {
    pthread_mutex_lock(&self->mutex);
    cumr_status status = dump_locked(self, path);
    pthread_mutex_unlock(&self->mutex);
    return status;
}

static bool is_as_left(const struct stat *file, const struct stat *left) {
    return S_ISREG(left->st_mode) && cumr_is_same_file(file, left) &&
           file->st_size == left->st_size && file->st_mtim.tv_sec == left->st_mtim.tv_sec &&
           file->st_mtim.tv_nsec == left->st_mtim.tv_nsec;
}

/* It replaces its own last dump, or a job that fails often would leave a file each time. */
static cumr_status dump_failure(trace *self) {
    struct stat file;
    const char *path = self->dump_path;
    pthread_mutex_lock(&self->mutex);
    if (stat(path, &file) == 0 && is_as_left(&file, &self->last_dump) &&
        cumr_trace_path_standard_fd(path) < 0 && truncate(path, 0) != 0)
        self->last_dump = (struct stat){0};
    cumr_status status = dump_locked(self, path);
    if (status != CUMR_OK || stat(path, &self->last_dump) != 0) self->last_dump = (struct stat){0};
    pthread_mutex_unlock(&self->mutex);
    return status;
}

static CUstream handle_to_show(const cumr_order *order) {
    if (cumr_is_per_thread(order->handle)) return CU_STREAM_PER_THREAD;
    return cumr_is_token(order->handle) ? NULL : order->handle;
}

static void report(cumr_status status) {
    if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
}

static void note(trace *self, cumr_trace_event event, const cumr_block *block,
                 const cumr_order *order) {
    struct timespec now;
    event.struct_size = sizeof event;
    event.thread = cumr_this_thread()->serial;
    event.stream = handle_to_show(order);
    event.tag = cumr_tag_name(block->tag);
    pthread_mutex_lock(&self->mutex);
    clock_gettime(CLOCK_REALTIME, &now);
    event.microseconds = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    self->ring[self->event_count++ % self->ring_size] = event;
    cumr_status status = self->file ? cumr_trace_file_append(self->file, &event) : CUMR_OK;
    pthread_mutex_unlock(&self->mutex);
    report(status);
}

CUMR_SLOW_PATH static cumr_status note_failure(trace *self, const cumr_block *block,
                                               const cumr_order *order, cumr_status failure) {
    cumr_saved_error error;
    cumr_error_save(&error, failure);
    note(self, (cumr_trace_event){.action = CUMR_TRACE_ALLOCATE_FAILURE, .size = block->size},
         block, order);
    cumr_status status = self->dump_path ? dump_failure(self) : CUMR_OK;
    if (!atomic_exchange(&self->has_failed_to_dump, status != CUMR_OK)) report(status);
    return cumr_error_restore(&error);
}

static cumr_trace_event event_of(cumr_trace_action action, const cumr_block *block) {
    return (cumr_trace_event){.action = action, .ptr = (void *)block->ptr, .size = block->metered};
}

static cumr_status trace_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_status status = cumr_adaptor_allocate(mr, block, order);
    if (status != CUMR_OK) return note_failure((trace *)mr, block, order, status);
    note((trace *)mr, event_of(CUMR_TRACE_ALLOCATE, block), block, order);
    return CUMR_OK;
}

static cumr_status trace_release(cumr_resource *mr, cumr_block *block) {
    note((trace *)mr, event_of(CUMR_TRACE_FREE, block), block, &block->order);
    return cumr_adaptor_release(mr, block);
}

static void trace_end(cumr_resource *mr) {
    trace *self = (trace *)mr;
    if (self->file) report(cumr_trace_file_close(self->file));
    free(self->dump_path);
    free(self->ring);
    cumr_adaptor_end(mr);
}

static const cumr_resource_ops ops = {.name = "Trace",
                                      .allocate = trace_allocate,
                                      .release_metered = trace_release,
                                      .trim = cumr_adaptor_trim,
                                      .end = trace_end};

/* The file comes last, so that a failure leaves an older one as it was. */
static cumr_status set_up(trace *self, const cumr_trace_options *options) {
    char *path;
    pthread_mutex_init(&self->mutex, NULL);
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
        status = cumr_trace_file_open(path, device_of(self), false, &self->file);
    free(path);
    return status;
}

cumr_status cumr_trace_create(cumr_resource *upstream, const cumr_trace_options *options,
                              cumr_resource **mr) {
    CUMR_REQUIRE(mr);
    *mr = NULL;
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
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter_kind(mr, &ops, &entry));
    cumr_trace_file *file = ((trace *)entry.mr)->file;
    return cumr_resource_leave(&entry, file ? cumr_trace_file_flush(file) : CUMR_OK);
}

cumr_status cumr_trace_dump(cumr_resource *mr, const char *path) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    char *expanded;
    CUMR_TRY(cumr_resource_enter_kind(mr, &ops, &entry));
    cumr_status status = cumr_trace_path_expand(path, device_of((trace *)entry.mr), &expanded);
    if (status == CUMR_OK) status = cumr_trace_path_divert(&expanded);
    if (status == CUMR_OK) status = dump((trace *)entry.mr, expanded);
    free(expanded);
    return cumr_resource_leave(&entry, status);
}

cumr_status cumr_trace_visit(cumr_resource *mr, cumr_trace_visitor visit, void *user) {
    CUMR_REQUIRE(mr);
    CUMR_REQUIRE(visit);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter_kind(mr, &ops, &entry));
    trace *self = (trace *)entry.mr;
    pthread_mutex_lock(&self->mutex);
    size_t count = remembered(self);
    cumr_trace_event *events = malloc((count + 1) * sizeof *events);
    for (size_t i = 0; events && i < count; i++) events[i] = *event_at(self, i);
    pthread_mutex_unlock(&self->mutex);
    CUMR_TRY(cumr_resource_leave(&entry, events ? CUMR_OK : CUMR_NO_HOST_MEMORY()));
    for (size_t i = 0; i < count; i++) visit(user, &events[i]);
    free(events);
    return CUMR_OK;
}
