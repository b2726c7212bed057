/* Stream capture, CUDA graphs, and the memory that they use.
 *
 * A graph uses the same addresses at each launch, so its buffers must outlive it. These functions
 * see to that. See docs/graphs.md. */
#ifndef CUMR_GRAPH_H
#define CUMR_GRAPH_H

#include <cumr/buffer.h>

/* The same type as CUgraph and cudaGraph_t, so that no CUDA header is needed. */
typedef struct CUgraph_st *cumr_cuda_graph;

/* The same type as CUgraphExec and cudaGraphExec_t, so that no CUDA header is needed. */
typedef struct CUgraphExec_st *cumr_cuda_graph_exec;

/* A CUDA graph that cumr captures and launches, with a reference count. */
typedef struct cumr_graph cumr_graph;

/* Begins a capture. Until it ends, work on the stream goes into the graph and does not run. The
 * graph keeps alive each buffer that cumr fills or copies in it. Any thread may end the capture.
 * Fails with CUMR_ERROR_INVALID_ARGUMENT if the stream is already capturing, or is not from
 * cumr_stream_create. */
CUMR_API cumr_status cumr_stream_begin_capture(cumr_stream *stream, cumr_graph **graph);

/* Says whether work on the stream is going into a graph now, instead of running. */
CUMR_API cumr_status cumr_stream_is_capturing(cumr_stream *stream, bool *is_capturing);

/* Ends the capture and makes the graph ready to launch. It also finishes the releases that were
 * waiting for the capture to end. Fails with CUMR_ERROR_DRIVER if the capture was invalidated, and
 * the graph can then only be released. */
CUMR_API cumr_status cumr_graph_end_capture(cumr_graph *graph);

/* Queues the graph's work on `stream`. Fails with CUMR_ERROR_INVALID_ARGUMENT if that stream is
 * capturing or the graph's capture has not ended successfully, and with CUMR_ERROR_OUT_OF_MEMORY if
 * there is no room for the graph's own allocations. */
CUMR_API cumr_status cumr_graph_launch(cumr_graph *graph, cumr_cuda_stream stream);

/* Keeps a buffer alive until the graph is gone, and orders its release after every launch. Call it
 * for each buffer that only your own kernels use in the graph, since cumr cannot see those. */
CUMR_API cumr_status cumr_graph_keep(cumr_graph *graph, cumr_buffer *buffer);

/* Adds a reference, and returns `graph`. NULL is allowed. */
CUMR_API cumr_graph *cumr_graph_retain(cumr_graph *graph);

/* Drops a reference. The last one destroys the graph, and abandons its capture if that has not
 * ended. NULL is allowed. */
CUMR_API void cumr_graph_release(cumr_graph *graph);

/* Returns the executable graph, or NULL until the capture has ended. It still belongs to `graph`.
 * cumr does not see launches that you make with it, so releases do not wait for those. */
CUMR_API cumr_cuda_graph_exec cumr_graph_exec_handle(cumr_graph *graph);

/* Does what cumr_graph_keep does, for a graph that you have made or are capturing with CUDA
 * directly. The buffer stays alive until the driver has destroyed that graph and everything made
 * from it. The next call into cumr then releases it. */
CUMR_API cumr_status cumr_buffer_keep_in_graph(cumr_buffer *buffer, cumr_cuda_graph graph);

/* Creates a resource whose memory a graph allocates anew at each launch. It allocates only on a
 * stream that is capturing, and fails with CUMR_ERROR_NOT_SUPPORTED on any other. A release in the
 * same capture becomes part of the graph. An allocation that is still live when the capture ends is
 * valid from a launch until its release. */
CUMR_API cumr_status cumr_graph_memory_resource_create(int device, cumr_resource **mr);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_graph_launch,
                        (cumr_graph * graph, cumr_cuda_stream stream), (graph, stream))
#define cumr_graph_launch cumr_graph_launch_ptsz
#endif

#endif
