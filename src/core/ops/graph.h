/* Graphs that cumr captured. A graph's body outlives it for as long as memory that it allocated is
 * out: once the graph is gone, the driver may give that memory to the next one. */
#pragma once

#include "core/lifetime/buffer.h"
#include "core/stream/deferred.h"

#include <cumr/graph.h>

typedef struct cumr_graph_body cumr_graph_body;

/* The data of a block that a capture allocated. */
typedef struct cumr_graph_allocation {
    struct cumr_graph_allocation *next;
    uintptr_t ptr;
    uint64_t capture_id;
    cumr_graph_body *body;     /* a reference; NULL in a capture of the host's */
    cumr_order capture_stream; /* only in the host's: cumr then knows of the capture */
} cumr_graph_allocation;

struct cumr_graph_body {
    atomic_size_t references;
    cumr_deferred deferred;
    cumr_stream *stream; /* that was captured */
    atomic_bool is_capturing, may_have_run;

    pthread_mutex_t mutex; /* for the rest, and for the graph's own fields */
    CUgraph handle;
    CUgraphExec instance;
    bool may_run_again;
    cumr_lock users_lock;
    cumr_user *users;            /* the streams of its launches and of the releases in left */
    cumr_graph_allocation *left; /* released, but a launch would allocate them again */
};

/* graph_body.c */
cumr_status cumr_graph_body_create(cumr_stream *stream, cumr_graph_body **body);
void cumr_graph_body_release(cumr_graph_body *body);

/* Takes over an allocation that was released on order, with its reference to the body. */
void cumr_graph_body_take(cumr_graph_allocation *allocation, const cumr_order *order);

/* Inside a scope. Memory that no launch has allocated needs no free, and the driver refuses it. */
cumr_status cumr_graph_free_if_live(uintptr_t ptr, CUstream stream);

/* graph.c. The id is 0 unless work on the stream goes into a capture that is not ruined. */
cumr_status cumr_use_capture_id(const cumr_use *use, uint64_t *id);
cumr_graph_body *cumr_graph_body_of_capture(uint64_t id); /* a new reference, or NULL */
CUMR_INTERNAL bool cumr_graph_any_capturing(void);

/* If the work that follows goes into a graph of ours, that keeps the buffer. */
cumr_status cumr_graph_keep_operand(const cumr_use *use, cumr_buffer *buffer);

/* host_graph.c. The function runs once the graph and its instances are destroyed, on a thread of
 * the driver's; or soon, if this fails. */
cumr_status cumr_graph_call_at_end(CUgraph graph, CUhostFn function, void *user);

/* order is NULL for the stream that was captured. */
CUMR_INTERNAL cumr_status cumr_graph_launch_on(cumr_graph *graph, const cumr_order *order);
