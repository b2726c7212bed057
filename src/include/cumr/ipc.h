/* Memory shared between processes. docs/ipc.md has the wire format, and whom one must trust. */
#ifndef CUMR_IPC_H
#define CUMR_IPC_H

#include <cumr/buffer.h>

#define CUMR_IPC_MAX_CHUNKS 1024

/* What another process needs to reach a buffer. It never changes, and owns its file descriptors. */
typedef struct cumr_ipc_descriptor cumr_ipc_descriptor;

CUMR_API cumr_ipc_descriptor *cumr_ipc_descriptor_retain(cumr_ipc_descriptor *descriptor);
CUMR_API void cumr_ipc_descriptor_release(cumr_ipc_descriptor *descriptor); /* NULL is allowed */

CUMR_API bool cumr_resource_is_ipc_enabled(const cumr_resource *mr);

/* Describes a buffer or slice with fresh file descriptors, after waiting for its stream. Fails with
 * NOT_SUPPORTED if its memory cannot be shared or was imported, and with IO if the process is out
 * of file descriptors. A pool's or a cache's buffer must outlive its imports; virtual memory need
 * not. */
CUMR_API cumr_status cumr_buffer_ipc_descriptor(cumr_buffer *buffer,
                                                cumr_ipc_descriptor **descriptor);

/* Imports it as a buffer of mr: a virtual memory resource of the same device, also for a cache's
 * buffer, or a pool resource that maps the same pool. No allocate override runs. The buffer needs
 * nothing of the descriptor afterwards. One that does not fit is an INVALID_ARGUMENT, and leaves
 * nothing behind. */
CUMR_API cumr_status cumr_buffer_from_ipc_descriptor(cumr_resource *mr,
                                                     const cumr_ipc_descriptor *descriptor,
                                                     cumr_cuda_stream stream, cumr_buffer **buffer);

/* Pass a descriptor over a connected Unix socket, one thread at a time. A negative timeout waits
 * for ever. Once a message has begun, a receiver waits 0.25 to 5 seconds for the rest. Both fail
 * with IO and set errno: to ETIMEDOUT, or to EPIPE when the peer has gone. A malformed message is
 * an INVALID_ARGUMENT. After a failure in the middle of a message the socket is shut down. */
CUMR_API cumr_status cumr_ipc_send(int socket, const cumr_ipc_descriptor *descriptor,
                                   int timeout_milliseconds);
CUMR_API cumr_status cumr_ipc_receive(int socket, int timeout_milliseconds,
                                      cumr_ipc_descriptor **descriptor);

/* For a transport of your own. The pointers last as long as the descriptor. */
typedef struct cumr_ipc_contents {
    size_t struct_size;
    size_t size, offset; /* of the buffer, from the first chunk's start */
    size_t chunk_count;
    const int *fds;
    const size_t *sizes;
    const void *message; /* all but the file descriptors, in the wire format */
    size_t message_size;
} cumr_ipc_contents;

CUMR_API cumr_status cumr_ipc_descriptor_get_contents(const cumr_ipc_descriptor *descriptor,
                                                      cumr_ipc_contents *contents);

/* Rebuild a descriptor, with duplicates of fds. The first is for virtual memory only; a size of 0
 * there means up to the end. Both fail with INVALID_ARGUMENT, naming the chunk and the cause. */
CUMR_API cumr_status cumr_ipc_descriptor_from_fds(const int *fds, const size_t *sizes, size_t count,
                                                  size_t offset, size_t size,
                                                  cumr_ipc_descriptor **descriptor);
CUMR_API cumr_status cumr_ipc_descriptor_from_message(const void *message, size_t message_size,
                                                      const int *fds, size_t count,
                                                      cumr_ipc_descriptor **descriptor);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_from_ipc_descriptor,
                        (cumr_resource * mr, const cumr_ipc_descriptor *descriptor,
                         cumr_cuda_stream stream, cumr_buffer **buffer),
                        (mr, descriptor, stream, buffer))
#define cumr_buffer_from_ipc_descriptor cumr_buffer_from_ipc_descriptor_ptsz
#endif

#endif
