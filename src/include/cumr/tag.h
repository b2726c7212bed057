/* Tags, which say whom an allocation is for.
 *
 * Quotas, statistics and sleep can all go by tag. An allocation gets the tag of the thread that
 * makes it, or that of its stream if the thread has none. It keeps that tag, whichever thread frees
 * it. See docs/adaptors.md#tags.
 *
 * A tag is a path such as "tenant/model/phase", and a limit or a figure for "tenant" covers every
 * tag beneath it. It has at most 255 bytes, no control characters and no empty part. NULL or ""
 * means no tag. A process can have 65535 tags, and each leading part of a path counts as one. The
 * tags that cumr returns stay valid for the life of the process. */
#ifndef CUMR_TAG_H
#define CUMR_TAG_H

#include <cumr/buffer.h>

/* Sets the calling thread's tag. It loads no driver. For a bad tag it fails with
 * CUMR_ERROR_INVALID_ARGUMENT, and the thread keeps its old one. */
CUMR_API cumr_status cumr_tag_set(const char *tag);

/* Returns the calling thread's tag, or NULL if it has none. */
CUMR_API const char *cumr_tag_get(void);

/* Sets the tag for the allocations that threads without a tag make on a stream. Use it for threads
 * that you do not control. `device` says whose default stream NULL stands for.
 *
 * The driver reuses the handles of destroyed streams. A new stream does not inherit the old one's
 * tag, unless one of the two was capturing when cumr had to tell them apart. */
CUMR_API cumr_status cumr_stream_set_tag(int device, cumr_cuda_stream stream, const char *tag);

/* Gives the tag that cumr_stream_set_tag set for the stream, or NULL if it has none. */
CUMR_API cumr_status cumr_stream_get_tag(int device, cumr_cuda_stream stream, const char **tag);

/* Returns the tag of the allocation that the buffer covers or is a part of, or NULL if it has
 * none. */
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
