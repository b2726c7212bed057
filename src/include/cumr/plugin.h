/* libcumr_plugin.so: a policy behind PyTorch's pluggable-allocator signatures.
 *
 * The first allocation loads the script that CUMR_POLICY names, with the settings in CUMR_SETTINGS
 * ("name=value,name=value") and, in the same form, the max_ fields of cumr_policy_options in
 * CUMR_LIMITS. Without a script it is a cache, and refuses settings. Any thread may call these.
 * Failures go to the report callback. */
#ifndef CUMR_PLUGIN_H
#define CUMR_PLUGIN_H

#include <cumr/device.h>

/* NULL for 0 bytes, and after a failure. */
CUMR_API void *cumr_plugin_alloc(size_t size, int device, cumr_cuda_stream stream);

/* Releases in the order of stream. size is not used: cumr knows it. */
CUMR_API void cumr_plugin_free(void *ptr, size_t size, int device, cumr_cuda_stream stream);

/* As cumr_record_stream, for PyTorch's set_record_stream_fn. That also passes the pointers of other
 * allocators, so one that is not out from here is ignored. */
CUMR_API void cumr_plugin_record_stream(void *ptr, cumr_cuda_stream stream);

/* Gives all unused memory back, on every device; for PyTorch's set_reset_fn. Before the first
 * allocation and after the close it does nothing. */
CUMR_API void cumr_plugin_trim(void);

/* Closes the policy for good, as the end of the process does. Live pointers can still be freed. */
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
