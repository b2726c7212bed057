/* Capturing a stream, launching the graph, and the buffers that it keeps. */
#include "core/ops/graph.h"

#include "core/allocation/trim.h"
#include "core/lifetime/release.h"
#include "core/stream/captures.h"

typedef struct kept {
    struct kept *next;
    cumr_buffer *buffer;
} kept;

struct cumr_graph {
    atomic_size_t references;
    cumr_graph_body *body;
    uint64_t capture_id;
    cumr_graph *next_capturing;
    kept *buffers;
};

/* It comes before any body's mutex. A graph leaves the list before it is freed. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(cumr_graph *) capturing;

bool cumr_graph_any_capturing(void) {
    return capturing != NULL;
}

static cumr_graph *find_capturing(uint64_t id) {
    cumr_graph *graph = id ? capturing : NULL;
    while (graph && graph->capture_id != id) graph = graph->next_capturing;
    return graph;
}

static void unlist(cumr_graph *graph) {
    cumr_graph *previous = capturing;
    while (previous && previous->next_capturing != graph) previous = previous->next_capturing;
    if (previous) previous->next_capturing = graph->next_capturing;
    else if (capturing == graph) capturing = graph->next_capturing;
}

cumr_graph_body *cumr_graph_body_of_capture(uint64_t id) {
    pthread_mutex_lock(&list_lock);
    const cumr_graph *graph = find_capturing(id);
    cumr_graph_body *body = graph ? graph->body : NULL;
    if (body) body->references++;
    pthread_mutex_unlock(&list_lock);
    return body;
}

static cumr_status read_capture_id(CUstream stream, uint64_t *id) {
    CUstreamCaptureStatus state;
    cuuint64_t answer = 0;
    CUMR_TRY(CUMR_DRIVER(stream_get_capture_info, stream, &state, &answer, NULL, NULL, NULL));
    *id = state == CU_STREAM_CAPTURE_STATUS_ACTIVE ? answer : 0;
    return CUMR_OK;
}

cumr_status cumr_use_capture_id(const cumr_use *use, uint64_t *id) {
    bool is_legacy = cumr_is_legacy(use->handle);
    *id = 0;
    return use->capturing && !use->lapsed && !is_legacy ? read_capture_id(use->handle, id)
                                                        : CUMR_OK;
}

/* A failed end leaves the stream capturing only if the driver never got as far as looking at it. */
static void end_again(cumr_graph_body *body) {
    bool goes_on = false;
    body->handle = NULL;
    cumr_handle_is_capturing(body->stream->handle, &goes_on);
    if (goes_on &&
        cumr_driver.stream_end_capture(body->stream->handle, &body->handle) != CUDA_SUCCESS)
        body->handle = NULL;
}

static cumr_status end_on_stream(cumr_graph_body *body) {
    cumr_status status = CUMR_DRIVER(stream_end_capture, body->stream->handle, &body->handle);
    return status == CUMR_OK ? CUMR_OK : CUMR_CLEAN_UP(status, end_again(body));
}

static cumr_status begin_in(cumr_graph *graph, const cumr_use *use) {
    if (use->capturing)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the stream is already capturing");
    CUMR_TRY(cumr_capture_begin(graph->body->stream->context, use->handle));
    graph->body->is_capturing = graph->body->may_run_again = true;
    CUMR_TRY(read_capture_id(use->handle, &graph->capture_id));
    pthread_mutex_lock(&list_lock);
    graph->next_capturing = capturing;
    capturing = graph;
    pthread_mutex_unlock(&list_lock);
    return CUMR_OK;
}

cumr_status cumr_stream_begin_capture(cumr_stream *stream, cumr_graph **graph) {
    CUMR_REQUIRE_RESULT(graph);
    CUMR_REQUIRE(stream);
    CUMR_REFUSE_IF_FORKED();
    if (stream->kind != CUMR_STREAM_OWNED)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "only a stream that cumr created can be captured, not %s",
                         stream->kind == CUMR_STREAM_DEFAULT ? "the default stream" : "the host's");
    cumr_graph *self = calloc(1, sizeof *self);
    if (!self || cumr_graph_body_create(stream, &self->body) != CUMR_OK) {
        free(self);
        return CUMR_NO_HOST_MEMORY();
    }
    self->references = 1;
    cumr_live_add(CUMR_LIVE_GRAPHS, 1);
    cumr_order order = cumr_order_of_stream(stream);
    cumr_status status =
        CUMR_IN_USE(use, &order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE, begin_in(self, &use));
    if (status == CUMR_OK) *graph = self;
    else cumr_graph_release(self);
    return status;
}

cumr_status cumr_stream_is_capturing(cumr_stream *stream, bool *is_capturing) {
    CUMR_REQUIRE_RESULT(is_capturing);
    CUMR_REQUIRE(stream);
    CUMR_REFUSE_IF_FORKED();
    cumr_use use;
    cumr_order order = cumr_order_of_stream(stream);
    CUMR_TRY(cumr_use_begin(&use, &order, CUMR_USE_CHECK_CAPTURE));
    *is_capturing = use.capturing;
    return cumr_use_end(&use, CUMR_OK);
}

/* Without the flag, a second launch would fail on the memory that the first left allocated. */
static cumr_status end_in_scope(cumr_graph *graph, bool instantiates) {
    CUgraphExec instance;
    graph->body->is_capturing = false;
    CUMR_TRY(end_on_stream(graph->body));
    if (!instantiates) return CUMR_OK;
    CUMR_TRY(CUMR_DRIVER(graph_instantiate, &instance, graph->body->handle,
                         CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    graph->body->instance = instance;
    return CUMR_OK;
}

/* The stream stops capturing whatever else fails. */
static cumr_status end_capture(cumr_graph *graph, bool instantiates) {
    cumr_graph_body *body = graph->body;
    cumr_saved_error error;
    pthread_mutex_lock(&list_lock);
    unlist(graph);
    pthread_mutex_unlock(&list_lock);
    pthread_mutex_lock(&body->mutex);
    cumr_status status =
        body->is_capturing
            ? CUMR_IN_SCOPE(body->stream->context, end_in_scope(graph, instantiates))
            : CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the capture has already ended");
    cumr_error_save(&error, status);
    if (body->is_capturing && !cumr_driver_is_down) end_in_scope(graph, false);
    body->is_capturing = false;
    pthread_mutex_unlock(&body->mutex);
    cumr_order order = cumr_order_of_stream(body->stream);
    cumr_deferred_poll(&order);
    return cumr_error_restore(&error);
}

cumr_status cumr_graph_end_capture(cumr_graph *graph) {
    CUMR_REQUIRE(graph);
    CUMR_REFUSE_IF_FORKED();
    return end_capture(graph, true);
}

static cumr_status launch(cumr_graph *graph, const cumr_order *order) {
    cumr_graph_body *body = graph->body;
    if (!body->instance)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the graph cannot be launched: its capture %s",
                         body->is_capturing ? "has not ended" : "failed");
    cumr_use use;
    CUMR_TRY(cumr_use_begin(&use, order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE));
    if (use.capturing)
        return cumr_use_end(&use, CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                                            "cannot launch a graph on a stream that is capturing"));
    body->may_have_run = true;
    cumr_status status = CUMR_DRIVER(graph_launch, body->instance, use.handle);
    if (status == CUMR_ERROR_OUT_OF_MEMORY)
        cumr_set_error(status, "out of memory: device %d has no room for the graph's allocations",
                       body->stream->context->ordinal);
    CUMR_TRY(cumr_use_end(&use, status == CUMR_OK ? cumr_use_settle(&use) : status));
    cumr_users_note(&body->users, &body->users_lock, order);
    return CUMR_OK;
}

static cumr_status lock_and_launch(cumr_graph *graph, const cumr_order *order) {
    pthread_mutex_lock(&graph->body->mutex);
    cumr_status status = launch(graph, order);
    pthread_mutex_unlock(&graph->body->mutex);
    return status;
}

cumr_status cumr_graph_launch_on(cumr_graph *graph, const cumr_order *order) {
    CUMR_REFUSE_IF_FORKED();
    cumr_order own = cumr_order_of_stream(graph->body->stream);
    cumr_status status = lock_and_launch(graph, order ? order : &own);
    if (status == CUMR_ERROR_OUT_OF_MEMORY && cumr_trim_device(graph->body->stream->context))
        status = lock_and_launch(graph, order ? order : &own);
    return status;
}

cumr_status cumr_graph_launch(cumr_graph *graph, cumr_cuda_stream stream) {
    CUMR_REQUIRE(graph);
    CUMR_REFUSE_IF_FORKED();
    cumr_order order = cumr_order_of_handle(stream, graph->body->stream->context);
    return cumr_graph_launch_on(graph, &order);
}

cumr_status cumr_graph_keep(cumr_graph *graph, cumr_buffer *buffer) {
    CUMR_REQUIRE(graph);
    CUMR_REQUIRE(buffer);
    CUMR_REFUSE_IF_FORKED();
    kept *entry = malloc(sizeof *entry);
    if (!entry) return CUMR_NO_HOST_MEMORY();
    pthread_mutex_lock(&graph->body->mutex);
    *entry = (kept){graph->buffers, cumr_buffer_retain(buffer)};
    graph->buffers = entry;
    pthread_mutex_unlock(&graph->body->mutex);
    return CUMR_OK;
}

/* A capture's own memory is not kept, so that its release can become part of the graph. */
cumr_status cumr_graph_keep_operand(const cumr_use *use, cumr_buffer *buffer) {
    uint64_t id;
    if (!use->capturing || !capturing) return CUMR_OK;
    CUMR_TRY(cumr_use_capture_id(use, &id));
    const cumr_buffer *source = cumr_buffer_source(buffer);
    if (source && source->resource->ops->is_graph_memory &&
        ((cumr_graph_allocation *)source->block->data)->capture_id == id)
        return CUMR_OK;
    pthread_mutex_lock(&list_lock);
    cumr_graph *graph = find_capturing(id);
    cumr_status status = graph ? cumr_graph_keep(graph, buffer) : CUMR_OK;
    pthread_mutex_unlock(&list_lock);
    return status;
}

cumr_cuda_graph_exec cumr_graph_exec_handle(cumr_graph *graph) {
    if (!graph || cumr_is_forked) return NULL;
    pthread_mutex_lock(&graph->body->mutex);
    CUgraphExec instance = graph->body->instance;
    if (instance) graph->body->may_have_run = true;
    pthread_mutex_unlock(&graph->body->mutex);
    return instance;
}

cumr_graph *cumr_graph_retain(cumr_graph *graph) {
    if (graph) graph->references++;
    return graph;
}

static void destroy(cumr_graph *graph) {
    cumr_graph_body *body = graph->body;
    if (body->is_capturing) end_capture(graph, false);
    cumr_live_add(CUMR_LIVE_GRAPHS, -1);
    pthread_mutex_lock(&body->mutex);
    for (const kept *entry = graph->buffers; entry && !cumr_driver_is_down; entry = entry->next)
        for (const cumr_user *user = body->users; user; user = user->next)
            cumr_users_note(&entry->buffer->users, &entry->buffer->lock, &user->order);
    body->may_run_again = false;
    pthread_mutex_unlock(&body->mutex);
    /* A buffer's own stream may be a host's that is gone by now. */
    cumr_order own = cumr_order_of_stream(body->stream);
    while (graph->buffers) {
        kept *entry = graph->buffers;
        graph->buffers = entry->next;
        cumr_report_release(cumr_buffer_drop(entry->buffer, &own, false));
        free(entry);
    }
    cumr_graph_body_release(body);
    free(graph);
}

void cumr_graph_release(cumr_graph *graph) {
    if (!graph || cumr_is_forked || atomic_fetch_sub(&graph->references, 1) != 1) return;
    CUMR_KEEPING_ERROR(destroy(graph));
}
