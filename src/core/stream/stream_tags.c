/* The tags of streams. One of cumr's own has its tag in itself. Any other is found by its handle,
 * in entries that are reused and never unlinked, and is told from a later stream by its id. */
#include "core/stream/stream_tags.h"

#include <cumr/tag.h>

typedef struct entry {
    struct entry *next;
    _Atomic(CUstream) handle;
    _Atomic uint64_t id; /* 0 if the stream was capturing, and could not be asked */
    _Atomic cumr_tag_id tag;
} entry;

atomic_bool cumr_streams_have_tags;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(entry *) buckets[CUMR_STREAM_BUCKETS];

static bool is_own(const cumr_order *order) {
    return order->stream && order->stream->kind == CUMR_STREAM_OWNED;
}

/* A token means another stream on each device, so its id stands in for it. No handle is odd. */
static CUstream key_of(const cumr_order *order) {
    if (!cumr_is_token(order->handle)) return order->handle;
    return (CUstream)(uintptr_t)(cumr_token_id(order->context, order->handle) << 1 | 1);
}

static cumr_status identify(const cumr_order *order, uint64_t *id) {
    *id = cumr_stream_id(order->stream);
    if (order->stream && cumr_stream_has_lapsed(order->stream)) return CUMR_OK;
    return cumr_stream_identify(order->context, order->handle, id);
}

/* A NULL key finds an entry that is unused. */
static entry *find(CUstream bucket_of, CUstream key) {
    entry *at = buckets[cumr_stream_bucket(bucket_of)];
    while (at && at->handle != key) at = at->next;
    return at;
}

cumr_tag_id cumr_order_tag(const cumr_order *order) {
    if (is_own(order)) return order->stream->tag;
    if (!order->context) return CUMR_NO_TAG;
    CUstream key = key_of(order);
    const entry *found = find(key, key);
    if (!found) return CUMR_NO_TAG;
    uint64_t id, tagged_id = found->id;
    cumr_tag_id tag = found->tag;
    identify(order, &id); /* failing that, the handle will do */
    return found->handle == key && (!id || !tagged_id || id == tagged_id) ? tag : CUMR_NO_TAG;
}

static cumr_status store(CUstream key, uint64_t id, cumr_tag_id tag) {
    entry *self = find(key, key);
    if (!self && !tag) return CUMR_OK;
    if (!self) self = find(key, NULL);
    if (!self) {
        self = calloc(1, sizeof *self);
        if (!self) return CUMR_NO_HOST_MEMORY();
        self->next = buckets[cumr_stream_bucket(key)];
        buckets[cumr_stream_bucket(key)] = self;
    }
    self->tag = tag;
    self->id = id;
    self->handle = tag ? key : NULL;
    return CUMR_OK;
}

cumr_status cumr_order_set_tag(const cumr_order *order, const char *name) {
    cumr_tag_id tag;
    uint64_t id;
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_tag_intern(name, &tag));
    if (tag) cumr_streams_have_tags = true;
    if (is_own(order)) {
        order->stream->tag = tag;
        return CUMR_OK;
    }
    CUMR_TRY(identify(order, &id));
    pthread_mutex_lock(&lock);
    cumr_status status = store(key_of(order), id, tag);
    pthread_mutex_unlock(&lock);
    return status;
}

/* A default stream is known by its device's number alone, so tagging it opens no context. */
static cumr_status find_order(int device, CUstream stream, cumr_context *unopened,
                              cumr_order *order) {
    int count;
    cumr_context *context = unopened;
    *unopened = (cumr_context){.ordinal = device};
    CUMR_TRY(cumr_device_count(&count));
    if (!cumr_is_token(stream) || device < 0 || device >= count)
        CUMR_TRY(cumr_context_get(device, &context));
    *order = cumr_order_of_handle(stream, context);
    return CUMR_OK;
}

cumr_status cumr_stream_set_tag(int device, cumr_cuda_stream stream, const char *tag) {
    cumr_context unopened;
    cumr_order order;
    CUMR_TRY(find_order(device, stream, &unopened, &order));
    return cumr_order_set_tag(&order, tag);
}

cumr_status cumr_stream_get_tag(int device, cumr_cuda_stream stream, const char **tag) {
    CUMR_REQUIRE_RESULT(tag);
    cumr_context unopened;
    cumr_order order;
    CUMR_TRY(find_order(device, stream, &unopened, &order));
    *tag = cumr_tag_name(cumr_order_tag(&order));
    return CUMR_OK;
}
