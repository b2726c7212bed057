/* What is left to do for a graph's memory after its capture. */
#include "core/ops/graph.h"

cumr_status cumr_graph_free_if_live(uintptr_t ptr, CUstream stream) {
    CUresult result = cumr_driver.pool_free(ptr, stream);
    if (result == CUDA_ERROR_INVALID_VALUE) return CUMR_OK;
    return cumr_driver_check(result, cumr_driver_name_pool_free);
}

static cumr_status free_on(const cumr_order *order, uintptr_t ptr) {
    return CUMR_IN_USE(use, order, CUMR_USE_CONTEXT, cumr_graph_free_if_live(ptr, use.handle));
}

/* Under the mutex. False if it has to wait for the end of a capture. */
static bool free_what_is_left(cumr_graph_body *body) {
    cumr_order order = cumr_order_of_stream(body->stream);
    bool needs_driver = body->left && body->may_have_run && !cumr_driver_is_down;
    if (needs_driver &&
        (cumr_order_is_capturing(&order) || cumr_users_involve_capture(body->users, &order) ||
         cumr_users_join(&body->users, &order) != CUMR_OK))
        return false;
    while (body->left) {
        cumr_graph_allocation *allocation = body->left;
        body->left = allocation->next;
        /* Like any release it is tried once more, but no resource's end is left to do that. */
        if (needs_driver && free_on(&order, allocation->ptr) != CUMR_OK)
            cumr_driver_destroyed(free_on(&order, allocation->ptr), "a graph's memory");
        free(allocation);
    }
    return true;
}

static cumr_status destroy_handles(const cumr_graph_body *body) {
    if (body->instance) CUMR_TRY(CUMR_DRIVER(graph_exec_destroy, body->instance));
    return CUMR_DRIVER(graph_destroy, body->handle);
}

static void retry_release(cumr_deferred *deferred) {
    cumr_graph_body_release(CUMR_CONTAINER_OF(deferred, cumr_graph_body, deferred));
}

void cumr_graph_body_release(cumr_graph_body *body) {
    if (!body) return;
    pthread_mutex_lock(&body->mutex);
    bool is_settled = !body->may_run_again && free_what_is_left(body);
    pthread_mutex_unlock(&body->mutex);
    if (atomic_fetch_sub(&body->references, 1) != 1) return;
    if ((!is_settled || body->left) && !free_what_is_left(body)) {
        body->references = 1;
        body->deferred.retry = retry_release;
        cumr_deferred_add(&body->deferred);
        return;
    }
    if (body->handle && !cumr_driver_destroyed(
                            CUMR_IN_SCOPE(body->stream->context, destroy_handles(body)), "a graph"))
        cumr_live_add(CUMR_LIVE_GRAPHS, 1); /* what the driver still has stays counted */
    cumr_users_forget(&body->users);
    cumr_stream_release(body->stream);
    free(body);
}

void cumr_graph_body_take(cumr_graph_allocation *allocation, const cumr_order *order) {
    cumr_graph_body *body = allocation->body;
    pthread_mutex_lock(&body->mutex);
    if (!cumr_driver_is_down) cumr_users_note(&body->users, &body->users_lock, order);
    allocation->next = body->left;
    body->left = allocation;
    pthread_mutex_unlock(&body->mutex);
    cumr_graph_body_release(body);
}

cumr_status cumr_graph_body_create(cumr_stream *stream, cumr_graph_body **body) {
    *body = malloc(sizeof **body);
    if (!*body) return CUMR_NO_HOST_MEMORY();
    **body = (cumr_graph_body){
        .references = 1, .stream = cumr_stream_retain(stream), .mutex = PTHREAD_MUTEX_INITIALIZER};
    return CUMR_OK;
}
