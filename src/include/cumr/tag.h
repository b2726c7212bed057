/* Tags say whom an allocation is for. It gets the tag of the thread that makes it, or else that of
 * its stream, and keeps it whichever thread frees it.
 *
 * A tag is a path such as "tenant/model/phase", and what is said of "tenant" covers all beneath it.
 * It has at most 255 bytes, no control characters and no empty part. A process can have 65535,
 * which last as long as it does; each leading part of a path counts as one. NULL or "" means no
 * tag. */
#ifndef CUMR_TAG_H
#define CUMR_TAG_H

#include <cumr/buffer.h>

/* For this thread. It fails with INVALID_ARGUMENT and leaves the old tag. It loads no driver. */
CUMR_API cumr_status cumr_tag_set(const char *tag);
CUMR_API const char *cumr_tag_get(void); /* or NULL */

/* For the threads that have none. device says whose default stream NULL is. A stream that inherits
 * the handle of a destroyed one does not inherit its tag, unless one of them was capturing when it
 * had to be told from the other. */
CUMR_API cumr_status cumr_stream_set_tag(int device, cumr_cuda_stream stream, const char *tag);
CUMR_API cumr_status cumr_stream_get_tag(int device, cumr_cuda_stream stream, const char **tag);

/* That of the allocation that the buffer is, or is a part of; or NULL. */
CUMR_API const char *cumr_buffer_tag(const cumr_buffer *buffer);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_stream_set_tag,
                        (int device, cumr_cuda_stream stream, const char *tag),
                        (device, stream, tag))
#define cumr_stream_set_tag cumr_stream_set_tag_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_stream_get_tag,
                        (int device, cumr_cuda_stream stream, const char **tag),
                        (device, stream, tag))
#define cumr_stream_get_tag cumr_stream_get_tag_ptsz
#endif

#endif
