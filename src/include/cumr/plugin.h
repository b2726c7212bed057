/* The plug-in library, which offers a policy through the signatures of PyTorch's pluggable
 * allocator.
 *
 * The library is libcumr_plugin.so, and environment variables configure it. The first allocation
 * loads the script that CUMR_POLICY names. CUMR_SETTINGS holds its settings, as
 * "name=value,name=value", and CUMR_LIMITS holds the `max_` fields of cumr_policy_options in the
 * same form. Without a script the library is a plain cache, and refuses any settings. See
 * docs/embedding.md#the-plug-in-library.
 *
 * Any thread may call these functions. They return no status, so failures go to the callback of
 * cumr_set_report_callback. */
#ifndef CUMR_PLUGIN_H
#define CUMR_PLUGIN_H

#include <cumr/device.h>

/* Allocates from the policy's resource for `device`, as cumr_allocate does. Returns NULL for 0
 * bytes, and after a failure. */
CUMR_API void *cumr_plugin_alloc(size_t size, int device, cumr_cuda_stream stream);

/* Releases a pointer from cumr_plugin_alloc in the order of `stream`. It ignores `size`, which cumr
 * already knows. */
CUMR_API void cumr_plugin_free(void *ptr, size_t size, int device, cumr_cuda_stream stream);

/* Does what cumr_record_stream does, for PyTorch's `set_record_stream_fn`. PyTorch also passes
 * other allocators' pointers to that, so a pointer that is not a live allocation of this library is
 * ignored. */
CUMR_API void cumr_plugin_record_stream(void *ptr, cumr_cuda_stream stream);

/* Gives all unused memory back on every device, for PyTorch's `set_reset_fn`. It does nothing
 * before the first allocation, or after cumr_plugin_close. */
CUMR_API void cumr_plugin_trim(void);

/* Closes the policy permanently, as the end of the process does. Live pointers can still be freed
 * afterwards. */
CUMR_API void cumr_plugin_close(void);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(void *, cumr_plugin_alloc,
                        (size_t size, int device, cumr_cuda_stream stream), (size, device, stream))
#define cumr_plugin_alloc cumr_plugin_alloc_ptsz
static inline void cumr_plugin_free_ptsz(void *ptr, size_t size, int device,
                                         cumr_cuda_stream stream) {
    cumr_plugin_free(ptr, size, device, stream ? stream : (cumr_cuda_stream)2);
}
#define cumr_plugin_free cumr_plugin_free_ptsz
static inline void cumr_plugin_record_stream_ptsz(void *ptr, cumr_cuda_stream stream) {
    cumr_plugin_record_stream(ptr, stream ? stream : (cumr_cuda_stream)2);
}
#define cumr_plugin_record_stream cumr_plugin_record_stream_ptsz
#endif

#endif
