/* Stream capture. Each capturing stream gets a record of its own, whose memory only that capture
 * may reuse. It lasts until the driver destroys the graph and all that was instantiated from it. */
#include "resources/cache/cache.h"

static void list(cache *self, cache_stream *graph, cache_span *span) {
    span->reuser = graph;
    span->next_aside = graph->reusable;
    graph->reusable = span;
    self->pending_bytes += span->size;
}

static cache_span *unlist(cache *self, cache_stream *graph, cache_span *span) {
    cache_span **link = &graph->reusable;
    while (*link != span) link = &(*link)->next_aside;
    *link = span->next_aside;
    span->reuser = NULL;
    self->pending_bytes -= span->size;
    return span;
}

/* What was released in a capture also waits for the work before it, which only now can be marked.
 */
static void let_cache_go(cumr_deferred *deferred) {
    cache *self = CUMR_CONTAINER_OF(deferred, cache, graphs_ended);
    cumr_lock_acquire(&self->lock);
    cache_keep_promises(self, NULL);
    cumr_lock_release(&self->lock);
    for (size_t count = atomic_exchange(&self->ended_graphs, 0); count; count--)
        cumr_resource_unref(&self->base);
}

/* It may run during another capture, so the cache's end, which could ruin that, has to wait. */
static void finish_graph(cumr_deferred *deferred) {
    cache_stream *graph = CUMR_CONTAINER_OF(deferred, cache_stream, destroyed);
    cache *self = graph->cache;
    cumr_lock_acquire(&self->lock);
    cumr_order witness = graph->witness;
    graph->is_graph = false;
    graph->handle = NULL;
    graph->is_retiring = true;
    cumr_lock_acquire(&graph->lock);
    graph->timeline.done = ++graph->timeline.issued;
    graph->timeline.is_wanted = false;
    graph->is_dead = true;
    for (size_t chunk; cache_arena_remove_chunk(&graph->arena, &chunk);) {
        self->chunks[chunk].owner = NULL;
        cache_heap_give(&self->small.heap, self->chunks[chunk].span, NULL);
    }
    cumr_lock_release(&graph->lock);
    while (graph->reusable)
        cache_heap_give(&self->large.heap, unlist(self, graph, graph->reusable), NULL);
    cache_pending_poll(self);
    cumr_lock_release(&self->lock);
    cumr_order_drop(&witness);
    if (self->ended_graphs++) return;
    self->graphs_ended.retry = let_cache_go;
    cumr_deferred_add(&self->graphs_ended);
}

/* It runs on a thread of the driver's, where CUDA calls are forbidden. */
static void on_graph_destroyed(void *graph) {
    cumr_deferred_add_harmless(&((cache_stream *)graph)->destroyed);
}

static cumr_status add_graph(cache *self, const cache_caller *caller, cumr_order *witness,
                             CUgraph handle, cache_stream **added) {
    cache_stream *graph;
    CUuserObject object;
    CUMR_TRY(cache_stream_get_unnamed(self, caller->context, &graph));
    graph->is_retiring = true;
    CUMR_TRY(CUMR_DRIVER(user_object_create, &object, graph, on_graph_destroyed, 1,
                         CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    cumr_resource_ref(&self->base);
    graph->is_graph = true;
    graph->is_retiring = false;

    graph->destroyed.retry = finish_graph;
    graph->witness = cumr_order_copy(witness);
    cumr_status status =
        CUMR_DRIVER(graph_retain_user_object, handle, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != CUMR_OK) {
        cumr_driver.user_object_release(object, 1);
        return status;
    }
    graph->handle = cumr_bind_token(caller->handle);
    *added = graph;
    return CUMR_OK;
}

cumr_status cache_graph_get(cache *self, cache_caller *caller, const cumr_order *order) {
    CUstreamCaptureStatus state;
    cuuint64_t capture_id = 0;
    CUgraph handle = NULL;
    CUMR_TRY(CUMR_DRIVER(stream_get_capture_info, caller->handle, &state, &capture_id, &handle,
                         NULL, NULL, NULL));
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUMR_PUT_OFF;
    cache_stream *graph = self->streams;
    while (graph && !(graph->is_graph && graph->capture_id == capture_id &&
                      graph->handle == cumr_bind_token(caller->handle)))
        graph = graph->next;
    if (!graph) {
        /* First of all, so that the capture counts as seen in whatever it takes to make a record.
         */
        cumr_order witness = cumr_order_copy(order);
        cumr_order_outlive(&witness);
        cumr_status status = add_graph(self, caller, &witness, handle, &graph);
        cumr_order_drop(&witness);
        CUMR_TRY(status);
        graph->capture_id = capture_id;
    }
    caller->graph = graph;
    caller->id = graph->id;
    return CUMR_OK;
}

cache_span *cache_graph_reuse(cache *self, cache_stream *graph, size_t size) {
    cache_span *best = NULL;
    for (cache_span *span = graph->reusable; span; span = span->next_aside)
        if (span->size >= size && (!best || span->size < best->size)) best = span;
    if (!best || !cache_heap_prepare(&self->large.heap)) return NULL;
    unlist(self, graph, best);
    if (best->size > size) list(self, graph, cache_heap_cut(&self->large.heap, best, size));
    return best;
}

void cache_graph_keep(cache *self, cache_stream *graph, cache_span *span) {
    cache_forget_span(self, span);
    if (span->next->reuser == graph) {
        unlist(self, graph, span->next);
        cache_heap_join_next(&self->large.heap, span);
    }
    if (span->previous && span->previous->reuser == graph) {
        span = unlist(self, graph, span->previous);
        cache_heap_join_next(&self->large.heap, span);
    }
    list(self, graph, span);
}
