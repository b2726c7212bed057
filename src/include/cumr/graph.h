/* Stream capture, the graphs that it makes, and their memory. */
#ifndef CUMR_GRAPH_H
#define CUMR_GRAPH_H

#include <cumr/buffer.h>

/* The same types as CUgraph and CUgraphExec, and the runtime's. */
typedef struct CUgraph_st *cumr_cuda_graph;
typedef struct CUgraphExec_st *cumr_cuda_graph_exec;

typedef struct cumr_graph cumr_graph;

/* Until the capture ends, work on the stream goes into the graph and does not run. The graph keeps
 * alive each buffer that cumr fills or copies in it. Any thread may end it. Fails with
 * INVALID_ARGUMENT unless the stream is from cumr_stream_create and is not capturing. */
CUMR_API cumr_status cumr_stream_begin_capture(cumr_stream *stream, cumr_graph **graph);
CUMR_API cumr_status cumr_stream_is_capturing(cumr_stream *stream, bool *is_capturing);

/* Makes the graph ready to launch, and finishes the releases that waited for that. Fails with
 * DRIVER if the capture was ruined; the graph can then only be released. */
CUMR_API cumr_status cumr_graph_end_capture(cumr_graph *graph);

/* Queues the graph's work on a stream. Fails with INVALID_ARGUMENT if that is capturing or the
 * graph's capture did not end well, and with OUT_OF_MEMORY if its allocations find none. */
CUMR_API cumr_status cumr_graph_launch(cumr_graph *graph, cumr_cuda_stream stream);

/* Keeps a buffer alive until the graph is gone, and orders its release after every launch. */
CUMR_API cumr_status cumr_graph_keep(cumr_graph *graph, cumr_buffer *buffer);

/* The last release abandons a capture that has not ended. NULL is allowed. */
CUMR_API cumr_graph *cumr_graph_retain(cumr_graph *graph);
CUMR_API void cumr_graph_release(cumr_graph *graph);

/* NULL until the capture has ended. It stays the graph's; cumr sees only its own launches. */
CUMR_API cumr_cuda_graph_exec cumr_graph_exec_handle(cumr_graph *graph);

/* For a graph that the host made or is capturing: keeps a buffer alive until the driver has
 * destroyed that and all that came of it. The next call into cumr then releases it. */
CUMR_API cumr_status cumr_buffer_keep_in_graph(cumr_buffer *buffer, cumr_cuda_graph graph);

/* Memory that a graph allocates at each launch. It allocates only on a stream that is capturing,
 * and fails with NOT_SUPPORTED on any other. A release in the same capture becomes part of the
 * graph. What is still out at the capture's end is valid from a launch until its release. */
CUMR_API cumr_status cumr_graph_memory_resource_create(int device, cumr_resource **mr);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_graph_launch,
                        (cumr_graph * graph, cumr_cuda_stream stream), (graph, stream))
#define cumr_graph_launch cumr_graph_launch_ptsz
#endif

#endif
