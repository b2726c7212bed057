/* Buffers that a graph of the host's keeps alive, through a user object. */
#include "core/lifetime/release.h"
#include "core/ops/graph.h"

typedef struct {
    cumr_deferred deferred;
    cumr_buffer *view;
} keeper;

static void let_go(cumr_deferred *deferred) {
    cumr_buffer *view = ((keeper *)deferred)->view;
    free(deferred);
    cumr_report_release(cumr_buffer_release(view));
}

/* It runs on a thread of the driver's, where CUDA calls are forbidden. */
static void on_graph_destroyed(void *self) {
    cumr_deferred_add(&((keeper *)self)->deferred);
}

cumr_status cumr_graph_call_at_end(CUgraph graph, CUhostFn function, void *user) {
    CUuserObject object;
    cumr_status status = CUMR_DRIVER(user_object_create, &object, user, function, 1,
                                     CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != CUMR_OK) {
        function(user);
        return status;
    }
    status = CUMR_DRIVER(graph_retain_user_object, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != CUMR_OK) cumr_driver.user_object_release(object, 1);
    return status;
}

static cumr_status keep_in_scope(cumr_buffer *buffer, CUgraph graph) {
    keeper *self = calloc(1, sizeof *self);
    if (!self || cumr_buffer_slice(buffer, 0, buffer->size, &self->view) != CUMR_OK) {
        free(self);
        return CUMR_NO_HOST_MEMORY();
    }
    self->deferred.retry = let_go;
    /* The driver waits for the launches, and the host's stream may be gone by then. */
    cumr_order_drop(&self->view->order);
    self->view->order = cumr_order_default(buffer->context);
    return cumr_graph_call_at_end(graph, on_graph_destroyed, self);
}

cumr_status cumr_buffer_keep_in_graph(cumr_buffer *buffer, cumr_cuda_graph graph) {
    CUMR_REQUIRE(buffer);
    CUMR_REQUIRE(graph);
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_backend_load());
    return CUMR_IN_SCOPE(buffer->context, keep_in_scope(buffer, graph));
}
