/* Stream capture. Each capturing stream gets a record of its own, whose memory only that capture
 * may reuse. It lasts until the driver destroys the graph and all that was instantiated from it. */
#include "resources/cache/cache.h"

static void list(cache *self, cache_stream *graph, cache_span *span) {
    CUMR_ASSERT(graph->is_graph && !span->is_free && !span->reuser);
    span->reuser = graph;
    span->next_aside = graph->reusable;
    graph->reusable = span;
    self->pending_bytes += span->size;
}

static cache_span *unlist(cache *self, cache_stream *graph, cache_span *span) {
    CUMR_ASSERT(span->reuser == graph);
    cache_span **link = &graph->reusable;
    while (*link != span) link = &(*link)->next_aside;
    *link = span->next_aside;
    span->reuser = NULL;
    self->pending_bytes -= span->size;
    return span;
}

/* What was released in a host's capture also waits for the work before it, which only the last
 * resort can mark. No capture can take that, so it is taken before the next one would run out. */
static void mark_uncaptured(cache *self) {
    size_t most = cumr_min(self->reserved_bytes + self->free_on_device, self->capacity);
    if (!self->uncaptured || self->pending_bytes < most / 8) return;
    size_t bytes = 0;
    for (const cache_pending *at = self->uncaptured->first_pending; at; at = at->next)
        bytes += at->bytes;
    if (bytes >= most / 8) cache_keep_promise(self, self->uncaptured, NULL, true);
}

static void let_cache_go(cumr_deferred *deferred) {
    cache *self = CUMR_CONTAINER_OF(deferred, cache, graphs_ended);
    cache_lock(self);
    mark_uncaptured(self);
    cache_keep_promises(self, NULL);
    cache_unlock(self);
    for (size_t count = atomic_exchange(&self->ended_graphs, 0); count; count--)
        cumr_resource_unref(&self->base);
}

/* Without the host memory to collect its superblocks, the record stays and a trim collects them. */
void cache_graph_let_go(cache *self, cache_stream *graph) {
    CUMR_ASSERT(graph->references);
    if (!--graph->references && !graph->arena.superblock_count)
        cache_stream_put_unnamed(self, graph);
}

/* It may run during another capture, so the cache's end, which could ruin that, has to wait. */
static void finish_graph(cumr_deferred *deferred) {
    cache_stream *graph = CUMR_CONTAINER_OF(deferred, cache_stream, destroyed);
    cache *self = graph->cache;
    cache_lock(self);
    cumr_order capture_stream = graph->capture_stream;
    graph->is_graph = false;
    graph->handle = NULL;
    self->graph_count--;
    cache_bucket_remove(self, graph->capture_id, graph);
    cumr_lock_acquire(&graph->lock);
    graph->timeline.done = ++graph->timeline.issued;
    graph->timeline.is_wanted = false;
    graph->marked_frees = 1; /* that mark covers them all */
    cumr_lock_release(&graph->lock);
    while (graph->reusable)
        cache_heap_give(&self->large.heap, unlist(self, graph, graph->reusable), NULL);
    cache_pending_poll_stream(self, graph);
    cache_superblocks_collect(self, graph, 0);
    cache_graph_let_go(self, graph);
    if (self->is_over_limit) cache_shed(self, NULL);
    cache_unlock(self);
    cumr_order_drop(&capture_stream);
    if (self->ended_graphs++) return;
    self->graphs_ended.retry = let_cache_go;
    cumr_deferred_add(&self->graphs_ended);
}

/* It runs on a thread of the driver's, where CUDA calls are forbidden. */
static void on_graph_destroyed(void *graph) {
    cumr_deferred_add_harmless(&((cache_stream *)graph)->destroyed);
}

static cumr_status add_graph(cache *self, const cache_caller *caller, cumr_order *capture_stream,
                             CUgraph handle, cache_stream **added) {
    cache_stream *graph;
    CUuserObject object;
    CUMR_TRY(cache_stream_get_unnamed(self, caller->context, &graph));
    cumr_status status = CUMR_DRIVER(user_object_create, &object, graph, on_graph_destroyed, 1,
                                     CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != CUMR_OK) {
        cache_stream_put_unnamed(self, graph);
        return status;
    }
    cumr_resource_ref(&self->base);
    self->graph_count++;
    graph->is_graph = true;
    graph->references = 1;
    graph->promoted_bytes = 0;
    graph->destroyed.retry = finish_graph;
    graph->capture_stream = cumr_order_copy(capture_stream);
    status = CUMR_DRIVER(graph_retain_user_object, handle, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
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
                         NULL, NULL));
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUMR_PUT_OFF;
    cache_stream *graph = *cache_bucket(self, capture_id);
    while (graph && !(graph->is_graph && graph->capture_id == capture_id &&
                      graph->handle == cumr_bind_token(caller->handle)))
        graph = graph->next_in_bucket;
    if (!graph) {
        /* First of all, so that the capture counts as seen in whatever it takes to make a record.
         */
        cumr_order capture_stream = cumr_order_copy(order);
        cumr_order_outlive(&capture_stream);
        cumr_status status = add_graph(self, caller, &capture_stream, handle, &graph);
        cumr_order_drop(&capture_stream);
        CUMR_TRY(status);
        graph->capture_id = capture_id;
        cache_bucket_add(self, capture_id, graph);
    }
    caller->graph = graph;
    caller->id = graph->id;
    return CUMR_OK;
}

/* With this mark the capture can have what the stream has freed, once that work is done. */
void cache_graph_expect(cumr_capture_listener *listener, const cumr_order *order) {
    cache *self = CUMR_CONTAINER_OF(listener, cache, listener);
    cache_caller caller;
    if (!cache_identify_quickly(order, &caller)) return;
    cache_lock(self);
    cache_stream *stream = cache_stream_find(self, caller.id);
    if (stream) {
        cache_collect_stash(self, stream);
        cache_keep_promise(self, stream, &caller, false);
        cache_mark_next_frees(stream, &caller, 1);
    }
    cache_unlock(self);
    if (!stream) return;
    /* On an idle stream the event is done within microseconds. */
    cache_mark last = cache_mark_last(stream);
    for (int pause = 0; !cache_mark_is_done(&last) && pause < CACHE_SHORT_PAUSES; pause++)
        cumr_sleep(1);
}

cache_span *cache_graph_best_fit(const cache_stream *graph, size_t size) {
    cache_span *best = NULL;
    for (cache_span *span = graph->reusable; span; span = span->next_aside)
        if (span->size >= size && (!best || span->size < best->size)) best = span;
    return best;
}

cache_span *cache_graph_reuse(cache *self, cache_stream *graph, size_t size) {
    cache_span *best = cache_graph_best_fit(graph, size);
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
