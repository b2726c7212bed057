/* What the Python package cannot do in Python: all that runs without the GIL, or after the
 * interpreter. Only the package calls this library, so none of it is public. */
#ifndef CUMR_HOSTS_PYTHON_NATIVE_H
#define CUMR_HOSTS_PYTHON_NATIVE_H

#include <cumr/cumr.h>

typedef struct cumr_instance cumr_instance;

/* requests.c */

/* As cumr_allocate. During a capture it refuses all but a new block of a cache: any other source
 * would take the block back while the graph can still be launched. */
CUMR_API cumr_status cumr_python_allocate(cumr_instance *instance, size_t size, int device,
                                          cumr_cuda_stream stream, void **ptr);

/* In the order of the allocation's stream, which may be another thread's per-thread stream. */
CUMR_API void cumr_python_free(cumr_instance *instance, void *ptr, int device);

/* As cumr_instance_record_stream, whose header is not C++. */
CUMR_API cumr_status cumr_python_record_stream(cumr_instance *instance, void *ptr,
                                               cumr_cuda_stream stream);

/* A closed policy has nothing to give back, and that is no failure. */
CUMR_API cumr_status cumr_python_empty_cache(cumr_instance *instance);

/* With the order of cudaMalloc and cudaFree, which is what a MemPool assumes: the memory is ready
 * for every stream, and the free waits for the device. */
CUMR_API cumr_status cumr_python_allocate_segment(cumr_instance *instance, size_t size, int device,
                                                  void **ptr);
CUMR_API void cumr_python_free_segment(cumr_instance *instance, void *ptr, int device);

/* captures.c. cumr holds back what would ruin a capture, but only once it has seen it. PyTorch
 * announces one just before it begins, so the stream is noted then, and looked at before each call
 * into cumr until it is found capturing. A NULL stream says that the capture is over. */
CUMR_API void cumr_python_expect_capture(int device, cumr_cuda_stream stream);
CUMR_API void cumr_python_look_for_captures(void);

#endif
