/* A buffer's lifetime: references, slices, and the stream that its release is ordered on. */
#include "core/lifetime/buffer.h"

#include "core/base/reserve.h"
#include "core/base/tag.h"
#include "core/lifetime/pins.h"
#include "core/lifetime/release.h"
#include "core/stream/deferred.h"

#include <cumr/tag.h>
#include <cumr/virtual.h>

#include <stdlib.h>

CUMR_WARM_PATH CUMR_NOT_INLINE cumr_buffer *cumr_buffer_new(void) {
    cumr_buffer *buffer = cumr_spare_take(CUMR_SPARE_BUFFER, sizeof *buffer);
    if (buffer) *buffer = (cumr_buffer){.references = 1, .access = CUMR_HOST_ACCESSIBLE};
    else (void)CUMR_NO_HOST_MEMORY();
    return buffer;
}

void cumr_buffer_own(cumr_buffer *buffer, cumr_resource *mr, cumr_block *block, bool is_held) {
    CUMR_ASSERT(!buffer->block && !block->held && cumr_block_state_of(block) == CUMR_BLOCK_OUT);
    const cumr_buffer *adopted = block->kind == CUMR_BLOCK_ADOPTED ? block->backing : NULL;
    buffer->ptr = block->ptr;
    buffer->size = block->size;
    buffer->context = adopted ? adopted->context : mr->context;
    buffer->access = adopted ? adopted->access : mr->access & CUMR_ALL_ACCESS;
    buffer->order = cumr_order_copy(&block->order);
    buffer->resource = mr;
    buffer->block = block;
    block->owner = buffer;
    buffer->tie = is_held ? CUMR_TIE_NONE : CUMR_TIE_REFERENCE;
    if (!is_held) cumr_resource_ref(mr);
}

void cumr_buffer_discard(cumr_buffer *buffer) {
    if (buffer->users) cumr_users_forget(&buffer->users);
    cumr_order_drop(&buffer->order);
    if (buffer->tie != CUMR_TIE_NONE) cumr_resource_unref(buffer->resource);
    while (buffer->attachments) {
        cumr_attachment *attachment = buffer->attachments;
        buffer->attachments = attachment->next;
        attachment->release(attachment);
    }
    if (buffer->held) cumr_holds_leave(buffer->held, 1);
    cumr_spare_give(CUMR_SPARE_BUFFER, buffer);
}

cumr_order cumr_buffer_copy_order(cumr_buffer *buffer) {
    cumr_lock_acquire(&buffer->lock);
    cumr_order order = cumr_order_copy(&buffer->order);
    cumr_lock_release(&buffer->lock);
    return order;
}

void cumr_buffer_set_order(cumr_buffer *buffer, const cumr_order *order) {
    cumr_order next = cumr_order_copy(order);
    cumr_lock_acquire(&buffer->lock);
    cumr_order previous = buffer->order;
    buffer->order = next;
    buffer->is_order_set = true;
    cumr_lock_release(&buffer->lock);
    cumr_order_drop(&previous);
}

/* Returns whether the reference turned out to be the last. */
CUMR_SLOW_PATH static bool drop_shared(cumr_buffer *buffer, const cumr_order *order) {
    cumr_order used = order ? cumr_order_copy(order) : cumr_buffer_copy_order(buffer);
    cumr_users_note(&buffer->users, &buffer->lock, &used);
    cumr_order_drop(&used);
    return atomic_fetch_sub(&buffer->references, 1) == 1;
}

typedef struct {
    cumr_deferred deferred;
    cumr_buffer *buffer;
} deferred_drop;

static void retry_drop(cumr_deferred *deferred) {
    cumr_buffer *buffer = ((deferred_drop *)deferred)->buffer;
    free(deferred);
    cumr_report_release(cumr_buffer_drop(buffer, NULL, false));
}

/* Orders the buffer's stream after its users'. False if the release is put off instead, since a
 * wait into or out of a capture would ruin it, or the wait failed. */
CUMR_SLOW_PATH static bool join_users(cumr_buffer *buffer) {
    if (cumr_driver_is_down) return true;
    if (!cumr_users_involve_capture(buffer->users, &buffer->order) &&
        cumr_users_join(&buffer->users, &buffer->order) == CUMR_OK)
        return true;
    deferred_drop *later = cumr_or_reserve(malloc(sizeof *later), sizeof *later);
    if (later) {
        *later = (deferred_drop){{.retry = retry_drop}, buffer};
        cumr_order_outlive(&buffer->order);
        later->deferred.host_stream = cumr_order_host_stream(&buffer->order);
        for (const cumr_user *user = buffer->users; user && !later->deferred.host_stream;
             user = user->next)
            later->deferred.host_stream = cumr_order_host_stream(&user->order);
        buffer->references = 1;
        cumr_deferred_add(&later->deferred);
        return false;
    }
    cumr_users_join(&buffer->users, &buffer->order);
    return true;
}

cumr_status cumr_buffer_wait_for_users(cumr_buffer *buffer) {
    if (cumr_users_involve_capture(buffer->users, &buffer->order))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the buffer's slices were used on other streams, and one is capturing");
    return cumr_users_join(&buffer->users, &buffer->order);
}

/* Returns whether the reference was the last; the buffer's order is then its release's. */
static bool drop_one(cumr_buffer *buffer, const cumr_order *order, bool is_given) {
    CUMR_ASSERT(buffer->references);
    if (atomic_load_explicit(&buffer->references, memory_order_acquire) != 1 &&
        !drop_shared(buffer, order))
        return false;
    /* A bare handle was good only while the holder that gave it lasted; that one is a user. */
    if (order && (is_given || cumr_order_is_bare(&buffer->order))) {
        cumr_order bound = cumr_order_within(order, buffer->context);
        cumr_order_assign(&buffer->order, &bound);
        buffer->is_order_set = is_given;
    } else if (order && !cumr_order_equal(order, &buffer->order)) {
        cumr_users_note(&buffer->users, &buffer->lock, order);
    }
    return !buffer->users || join_users(buffer);
}

cumr_status cumr_buffer_drop(cumr_buffer *buffer, const cumr_order *order, bool is_given) {
    if (CUMR_UNLIKELY(cumr_is_forked)) return CUMR_OK;
    cumr_status status = CUMR_OK;
    cumr_buffer *ended = NULL; /* discarded last, since they pin what the parents' releases need */
    while (buffer && drop_one(buffer, order, is_given)) {
        if (buffer->block) {
            cumr_status released =
                CUMR_UNLIKELY(buffer->tie == CUMR_TIE_PIN)
                    ? cumr_slab_unpin(buffer)
                    : cumr_release_block(buffer->resource, buffer->block, &buffer->order);
            if (released != CUMR_OK) status = released;
        }
        order = &buffer->order;
        is_given = buffer->is_order_set;
        cumr_buffer *parent = buffer->parent;
        buffer->parent = ended;
        ended = buffer;
        buffer = parent;
    }
    cumr_saved_error error;
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_error_save(&error, status);
    while (ended) {
        cumr_buffer *child = ended->parent;
        cumr_buffer_discard(ended);
        ended = child;
    }
    return status == CUMR_OK ? CUMR_OK : cumr_error_restore(&error);
}

cumr_status cumr_buffer_drop_after(cumr_buffer *buffer, cumr_status failure) {
    return CUMR_CLEAN_UP(failure, cumr_report_release(cumr_buffer_drop(buffer, NULL, false)));
}

cumr_status cumr_buffer_check_range(const cumr_buffer *buffer, size_t offset, size_t size) {
    CUMR_REFUSE_IF_FORKED();
    if (offset <= buffer->size && size <= buffer->size - offset) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "offset %zu and size %zu are out of bounds for a buffer of %zu bytes", offset,
                     size, buffer->size);
}

cumr_status cumr_buffer_slice(cumr_buffer *buffer, size_t offset, size_t size,
                              cumr_buffer **slice) {
    CUMR_REQUIRE_RESULT(slice);
    CUMR_REQUIRE(buffer);
    CUMR_TRY(cumr_buffer_check_range(buffer, offset, size));
    cumr_buffer *view = cumr_buffer_new();
    if (!view) return CUMR_ERROR_OUT_OF_MEMORY;
    view->ptr = buffer->ptr + offset;
    view->size = size;
    view->context = buffer->context;
    view->access = buffer->access;
    view->order = cumr_buffer_copy_order(buffer);
    view->parent = cumr_buffer_retain(buffer);
    *slice = view;
    return CUMR_OK;
}

cumr_buffer *cumr_buffer_retain(cumr_buffer *buffer) {
    if (buffer) atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

cumr_status cumr_buffer_release(cumr_buffer *buffer) {
    return cumr_buffer_drop(buffer, NULL, false);
}

cumr_status cumr_buffer_release_on(cumr_buffer *buffer, cumr_cuda_stream stream) {
    if (!buffer || cumr_is_forked) return CUMR_OK;
    cumr_order order = cumr_order_of_handle(stream, buffer->context);
    return cumr_buffer_drop(buffer, &order, true);
}

cumr_status cumr_buffer_set_deallocation_stream(cumr_buffer *buffer, cumr_cuda_stream stream) {
    CUMR_REQUIRE(buffer);
    CUMR_REFUSE_IF_FORKED();
    cumr_order order = cumr_order_of_handle(stream, buffer->context);
    cumr_buffer_set_order(buffer, &order);
    return CUMR_OK;
}

void *cumr_buffer_ptr(const cumr_buffer *buffer) {
    return buffer ? (void *)buffer->ptr : NULL;
}

size_t cumr_buffer_size(const cumr_buffer *buffer) {
    return buffer ? buffer->size : 0;
}

int cumr_buffer_device(const cumr_buffer *buffer) {
    return buffer && buffer->context ? buffer->context->ordinal : CUMR_NO_DEVICE;
}

bool cumr_buffer_is_device_accessible(const cumr_buffer *buffer) {
    return buffer && buffer->access & CUMR_DEVICE_ACCESSIBLE;
}

bool cumr_buffer_is_host_accessible(const cumr_buffer *buffer) {
    return buffer && buffer->access & CUMR_HOST_ACCESSIBLE;
}

bool cumr_buffer_is_managed(const cumr_buffer *buffer) {
    return buffer && buffer->access & CUMR_MANAGED;
}

bool cumr_buffer_is_asleep(const cumr_buffer *buffer) {
    const cumr_buffer *source = buffer && !cumr_is_forked ? cumr_buffer_source(buffer) : NULL;
    const cumr_resource *mr = source ? source->resource : NULL;
    return mr && mr->ops->is_asleep && mr->ops->is_asleep(mr, source->block);
}

const char *cumr_buffer_tag(const cumr_buffer *buffer) {
    const cumr_buffer *root = cumr_buffer_root(buffer);
    return root ? cumr_tag_name(root->block->tag) : NULL;
}
