/* Resources, and raw pointers from them. */
#ifndef CUMR_RESOURCE_H
#define CUMR_RESOURCE_H

#include <cumr/device.h>

/* What every pointer to device memory from cumr_allocate is a multiple of. */
#define CUMR_ALIGNMENT 256

typedef struct cumr_resource cumr_resource;

/* A resource lives until its last reference, pointer and buffer are gone. Only a release and
 * cumr_record_stream may be called without a reference. NULL is allowed. */
CUMR_API cumr_resource *cumr_resource_retain(cumr_resource *mr);
CUMR_API void cumr_resource_release(cumr_resource *mr);

CUMR_API int cumr_resource_device(const cumr_resource *mr); /* or CUMR_NO_DEVICE */
CUMR_API bool cumr_resource_is_device_accessible(const cumr_resource *mr);
CUMR_API bool cumr_resource_is_host_accessible(const cumr_resource *mr);
CUMR_API bool cumr_resource_is_managed(const cumr_resource *mr);

/* Allocates memory that is ready in the order of stream. Size 0 gives NULL and runs no override.
 * Fails with OUT_OF_MEMORY or DRIVER; under a script also with REFUSED, SCRIPT, STATE_CLOSED, or
 * NOT_SUPPORTED if this thread may not enter the script's state. */
CUMR_API cumr_status cumr_allocate(cumr_resource *mr, size_t size, cumr_cuda_stream stream,
                                   void **ptr);

/* As cumr_allocate, for any power of two. The resource may be asked for size + alignment bytes. */
CUMR_API cumr_status cumr_allocate_aligned(cumr_resource *mr, size_t size, size_t alignment,
                                           cumr_cuda_stream stream, void **ptr);

/* Releases a pointer in the order of its allocation's stream, or of the one given. That stream
 * must live until the call returns. NULL is allowed. INVALID_ARGUMENT means that the pointer is not
 * out from mr, and nothing ran. After any other failure the pointer is released all the same. */
CUMR_API cumr_status cumr_deallocate(cumr_resource *mr, void *ptr);
CUMR_API cumr_status cumr_deallocate_on(cumr_resource *mr, void *ptr, cumr_cuda_stream stream);

/* Says that a pointer is also used on stream. Nobody gets its memory again before the work that
 * this stream has at the time of the release is done. The stream may be destroyed before then.
 * Fails with INVALID_ARGUMENT if the pointer is not out from mr. NULL is allowed. */
CUMR_API cumr_status cumr_record_stream(cumr_resource *mr, void *ptr, cumr_cuda_stream stream);

/* Returns unused memory to the device until at most keep_bytes are reserved, as far as live
 * allocations allow. An adaptor passes it upstream; a resource that holds none back succeeds. A
 * script's trim override runs in its place, and a policy also trims the resources that reloads have
 * replaced. */
CUMR_API cumr_status cumr_resource_trim(cumr_resource *mr, size_t keep_bytes);

/* Finishes the releases that were put off by a stream capture that has ended since. Every
 * allocation and release does so too, but for a stream of the host's only a call on that stream.
 * Finishing one of those ruins a capture that cumr has not seen. */
CUMR_API void cumr_poll(void);

/* A source of memory that the host writes. The functions may be called on several threads at once,
 * with the device's context current. They explain a failure with cumr_set_error. */
typedef struct cumr_resource_functions {
    size_t struct_size;
    /* Never asked for 0 bytes. Device memory must be aligned to CUMR_ALIGNMENT. */
    cumr_status (*allocate)(void *user, size_t size, cumr_cuda_stream stream, void **ptr);
    /* Gets the size that allocate got. After a failure it is asked once more, when mr ends. */
    cumr_status (*deallocate)(void *user, void *ptr, size_t size, cumr_cuda_stream stream);
    /* Optional. Runs once, after the last deallocate; not if the creation failed. */
    void (*destroy)(void *user);
} cumr_resource_functions;

enum { CUMR_DEVICE_ACCESSIBLE = 1, CUMR_HOST_ACCESSIBLE = 2, CUMR_MANAGED = 4 };

/* Added to access, it gives the functions CU_STREAM_LEGACY where they would get NULL. A file that
 * is compiled with CUDA_API_PER_THREAD_DEFAULT_STREAM always adds it. */
enum { CUMR_NAMES_LEGACY_STREAM = 256 };

/* Copies the table. access has one or both of the first two flags, or all three.
 * CUMR_NO_DEVICE needs no driver. */
CUMR_API cumr_status cumr_resource_create(const cumr_resource_functions *functions, void *user,
                                          int device, unsigned access, cumr_resource **mr);

/* A resource that passes every request to upstream, which it retains. */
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
