/* Sharing memory between processes.
 *
 * One process describes a buffer and sends the descriptor over a Unix socket, and another imports
 * it. docs/ipc.md has the wire format, and says how far the two must trust each other. */
#ifndef CUMR_IPC_H
#define CUMR_IPC_H

#include <cumr/buffer.h>

/* The most chunks that a descriptor can have. A chunk is a piece of physical memory with a file
 * descriptor of its own. Share a buffer that has more in slices. */
#define CUMR_IPC_MAX_CHUNKS 1024

/* What another process needs to reach a buffer. It has a reference count, never changes, and owns
 * its file descriptors. */
typedef struct cumr_ipc_descriptor cumr_ipc_descriptor;

/* Adds a reference, and returns `descriptor`. NULL is allowed. */
CUMR_API cumr_ipc_descriptor *cumr_ipc_descriptor_retain(cumr_ipc_descriptor *descriptor);

/* Drops a reference. The last one closes the file descriptors. NULL is allowed. */
CUMR_API void cumr_ipc_descriptor_release(cumr_ipc_descriptor *descriptor);

/* Says whether the resource's buffers can be shared with other processes. */
CUMR_API bool cumr_resource_is_ipc_enabled(const cumr_resource *mr);

/* Waits for the stream of a buffer or a slice, and then describes it with new file descriptors. A
 * buffer from a pool or a cache must stay alive until every import of it is released. One of
 * virtual memory need not.
 *
 * Fails with CUMR_ERROR_NOT_SUPPORTED if the memory cannot be shared or was itself imported, and
 * with CUMR_ERROR_IO if the process is out of file descriptors. */
CUMR_API cumr_status cumr_buffer_ipc_descriptor(cumr_buffer *buffer,
                                                cumr_ipc_descriptor **descriptor);

/* Imports the described memory as a buffer of `mr`. For a buffer from virtual memory or a cache,
 * `mr` must be a virtual memory resource of the same device. For one from a pool, it must be a
 * resource that maps that pool. A script's `allocate` override does not run. The descriptor may be
 * released afterwards.
 *
 * Fails with CUMR_ERROR_INVALID_ARGUMENT if the descriptor does not fit `mr`, and leaves nothing
 * open or mapped. */
CUMR_API cumr_status cumr_buffer_from_ipc_descriptor(cumr_resource *mr,
                                                     const cumr_ipc_descriptor *descriptor,
                                                     cumr_cuda_stream stream, cumr_buffer **buffer);

/* Sends a descriptor over a connected Unix socket, which only one thread may use at a time. A
 * negative timeout waits for ever.
 *
 * Fails with CUMR_ERROR_IO and sets errno: to ETIMEDOUT if the time ran out, and to EPIPE if the
 * peer has gone. After a failure in the middle of a message, the socket is shut down. */
CUMR_API cumr_status cumr_ipc_send(int socket, const cumr_ipc_descriptor *descriptor,
                                   int timeout_milliseconds);

/* Receives a descriptor from cumr_ipc_send, under the same rules and with the same failures. Once a
 * message has begun, it waits between 0.25 and 5 seconds for the rest, whatever the timeout. A
 * malformed message fails with CUMR_ERROR_INVALID_ARGUMENT. */
CUMR_API cumr_status cumr_ipc_receive(int socket, int timeout_milliseconds,
                                      cumr_ipc_descriptor **descriptor);

/* The parts of a descriptor, for a transport of your own. The pointers and the file descriptors
 * belong to the descriptor, and are valid as long as it is. */
typedef struct cumr_ipc_contents {
    size_t struct_size;
    size_t size;         /* The size of the buffer. */
    size_t offset;       /* Where the buffer begins, from the start of the first chunk. */
    size_t chunk_count;  /* The length of fds and of sizes. */
    const int *fds;      /* The file descriptor of each chunk. */
    const size_t *sizes; /* The size of each chunk. */
    const void *message; /* Everything but the file descriptors, in the wire format. */
    size_t message_size; /* The bytes in message. */
} cumr_ipc_contents;

/* Takes a descriptor apart. Send its message and its file descriptors in any way, and rebuild it
 * with cumr_ipc_descriptor_from_message. */
CUMR_API cumr_status cumr_ipc_descriptor_get_contents(const cumr_ipc_descriptor *descriptor,
                                                      cumr_ipc_contents *contents);

/* Builds a descriptor of virtual memory from the file descriptors of its chunks, which any CUDA
 * program may have exported. It duplicates `fds`, so the caller still has to close them. A `size`
 * of 0 means up to the end of the last chunk. Fails with CUMR_ERROR_INVALID_ARGUMENT, naming the
 * chunk and the cause. */
CUMR_API cumr_status cumr_ipc_descriptor_from_fds(const int *fds, const size_t *sizes, size_t count,
                                                  size_t offset, size_t size,
                                                  cumr_ipc_descriptor **descriptor);

/* Rebuilds a descriptor from the parts that cumr_ipc_descriptor_get_contents gave. It duplicates
 * `fds`, so the caller still has to close them. Fails with CUMR_ERROR_INVALID_ARGUMENT, naming the
 * chunk and the cause. */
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
