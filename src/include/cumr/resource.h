/* Allocating raw pointers from any resource, and writing a resource of your own.
 *
 * A resource is an allocator. It is either a source of memory, such as the cache or a pool, or an
 * adaptor, which adds something to another resource, called its upstream. A Lua script may override
 * a resource's methods, and C callers then go through the overrides too. */
#ifndef CUMR_RESOURCE_H
#define CUMR_RESOURCE_H

#include <cumr/device.h>

/* Every pointer to device memory from cumr_allocate is a multiple of this many bytes. */
#define CUMR_ALIGNMENT 256

/* An allocator with a reference count. It lives until its last reference, pointer and buffer are
 * gone. So memory may be released, or passed to cumr_record_stream, after the last reference was
 * dropped. Every other call needs a reference. */
typedef struct cumr_resource cumr_resource;

/* Adds a reference, and returns `mr`. NULL is allowed. */
CUMR_API cumr_resource *cumr_resource_retain(cumr_resource *mr);

/* Drops a reference. Memory that is still allocated stays valid. NULL is allowed. */
CUMR_API void cumr_resource_release(cumr_resource *mr);

/* Returns the ordinal of the device that the resource belongs to, or CUMR_NO_DEVICE. */
CUMR_API int cumr_resource_device(const cumr_resource *mr);

/* Says whether kernels on the resource's device can use its memory. */
CUMR_API bool cumr_resource_is_device_accessible(const cumr_resource *mr);

/* Says whether the CPU can dereference the resource's pointers, as it can for pinned and managed
 * memory. */
CUMR_API bool cumr_resource_is_host_accessible(const cumr_resource *mr);

/* Says whether the resource gives CUDA managed memory, on which the functions of managed.h work. */
CUMR_API bool cumr_resource_is_managed(const cumr_resource *mr);

/* Allocates memory in stream order, as cudaMallocAsync does: work that is queued on `stream` after
 * this call may use it. The caller owns the pointer until cumr_deallocate. A size of 0 gives NULL
 * and runs no override.
 *
 * Fails with CUMR_ERROR_OUT_OF_MEMORY or CUMR_ERROR_DRIVER, and under a quota with
 * CUMR_ERROR_REFUSED. Under a script it can also fail with CUMR_ERROR_REFUSED, CUMR_ERROR_SCRIPT,
 * CUMR_ERROR_STATE_CLOSED, or CUMR_ERROR_NOT_SUPPORTED if this thread may not enter the script's
 * Lua state. */
CUMR_API cumr_status cumr_allocate(cumr_resource *mr, size_t size, cumr_cuda_stream stream,
                                   void **ptr);

/* Works as cumr_allocate does, but aligns the pointer to any power of two. The resource may be
 * asked for `size + alignment` bytes. */
CUMR_API cumr_status cumr_allocate_aligned(cumr_resource *mr, size_t size, size_t alignment,
                                           cumr_cuda_stream stream, void **ptr);

/* Releases a pointer in the order of the stream that it was allocated on, so the work that is
 * already queued there may still use it. That stream must exist until the call returns. NULL is
 * allowed.
 *
 * CUMR_ERROR_INVALID_ARGUMENT means that the pointer is not a live allocation of `mr`, and nothing
 * was done. After any other failure the pointer has been released, and must not be released
 * again. */
CUMR_API cumr_status cumr_deallocate(cumr_resource *mr, void *ptr);

/* Works as cumr_deallocate does, but in the order of `stream`, which must exist until the call
 * returns. */
CUMR_API cumr_status cumr_deallocate_on(cumr_resource *mr, void *ptr, cumr_cuda_stream stream);

/* Tells cumr that a pointer is also used on another stream. When the pointer is released, its
 * memory is not reused until the work that is queued on `stream` at that moment is done. The stream
 * may be destroyed before the release.
 *
 * Fails with CUMR_ERROR_INVALID_ARGUMENT if the pointer is not a live allocation of `mr`. A NULL
 * pointer is allowed. */
CUMR_API cumr_status cumr_record_stream(cumr_resource *mr, void *ptr, cumr_cuda_stream stream);

/* Gives unused memory back to the device until at most `keep_bytes` are reserved, as far as the
 * live allocations allow. An adaptor passes the call upstream, and a resource that holds no unused
 * memory just succeeds. If a script overrides `trim`, the override runs instead. A policy also
 * trims the resources that its reloads have replaced. */
CUMR_API cumr_status cumr_resource_trim(cumr_resource *mr, size_t keep_bytes);

/* Finishes the releases that had to wait for the end of a stream capture, if that capture has
 * ended. Every allocation and release does this too, but for a stream that cumr did not create,
 * only a call on that same stream does.
 *
 * To finish a release on such a stream, cumr waits for the whole context, which invalidates any
 * capture in progress that cumr has not seen. See docs/lifetime.md#capture.
 *
 * It also gives every script the events and levels that wait for it. See docs/watching.md. */
CUMR_API void cumr_poll(void);

/* The callbacks of a source of memory that you write, for cumr_resource_create. cumr may call them
 * on several threads at once, and makes the device's context current first. They explain a failure
 * with cumr_set_error. */
typedef struct cumr_resource_functions {
    size_t struct_size;
    /* It is never asked for 0 bytes. Device memory must be aligned to CUMR_ALIGNMENT. */
    cumr_status (*allocate)(void *user, size_t size, cumr_cuda_stream stream, void **ptr);
    /* It gets the size that allocate got. If it fails, later calls on the resource, cumr_poll and
     * the resource's end try that pointer again. */
    cumr_status (*deallocate)(void *user, void *ptr, size_t size, cumr_cuda_stream stream);
    /* Optional. It runs once, after the last deallocate, but not if the creation failed. */
    void (*destroy)(void *user);
} cumr_resource_functions;

/* The flags for the `access` argument of cumr_resource_create, which say who can use the memory. */
enum {
    CUMR_DEVICE_ACCESSIBLE = 1, /* Kernels can use it. */
    CUMR_HOST_ACCESSIBLE = 2,   /* The CPU can use it. */
    CUMR_MANAGED = 4            /* It is managed memory. This needs both other flags. */
};

/* One more flag for the `access` argument of cumr_resource_create. With it, the callbacks get
 * CU_STREAM_LEGACY where they would otherwise get NULL. A file that is compiled with
 * CUDA_API_PER_THREAD_DEFAULT_STREAM always adds it, because NULL means another stream there. */
enum { CUMR_NAMES_LEGACY_STREAM = 256 };

/* Creates a resource that gets its memory from your callbacks. It copies `functions`, and passes
 * `user` to each. `access` must have CUMR_DEVICE_ACCESSIBLE, CUMR_HOST_ACCESSIBLE or both. With
 * CUMR_NO_DEVICE for `device`, the resource needs no driver. */
CUMR_API cumr_status cumr_resource_create(const cumr_resource_functions *functions, void *user,
                                          int device, unsigned access, cumr_resource **mr);

/* Creates an adaptor that passes every request on unchanged. It keeps a reference to `upstream`. */
CUMR_API cumr_status cumr_adaptor_create(cumr_resource *upstream, cumr_resource **mr);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_allocate,
                        (cumr_resource * mr, size_t size, cumr_cuda_stream stream, void **ptr),
                        (mr, size, stream, ptr))
#define cumr_allocate cumr_allocate_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_allocate_aligned,
                        (cumr_resource * mr, size_t size, size_t alignment, cumr_cuda_stream stream,
                         void **ptr),
                        (mr, size, alignment, stream, ptr))
#define cumr_allocate_aligned cumr_allocate_aligned_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_deallocate_on,
                        (cumr_resource * mr, void *ptr, cumr_cuda_stream stream), (mr, ptr, stream))
#define cumr_deallocate_on cumr_deallocate_on_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_record_stream,
                        (cumr_resource * mr, void *ptr, cumr_cuda_stream stream), (mr, ptr, stream))
#define cumr_record_stream cumr_record_stream_ptsz
static inline cumr_status cumr_resource_create_ptsz(const cumr_resource_functions *functions,
                                                    void *user, int device, unsigned access,
                                                    cumr_resource **mr) {
    return cumr_resource_create(functions, user, device, access | CUMR_NAMES_LEGACY_STREAM, mr);
}
#define cumr_resource_create cumr_resource_create_ptsz
#endif

#endif
