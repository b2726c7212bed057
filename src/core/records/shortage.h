/* A request or a wake that has found no room, as on_exhausted is told of it. */
#pragma once

#include "core/base/tag.h"
#include "core/stream/order.h"

#include <cumr/buffer.h>

typedef enum {
    CUMR_LIMIT_OF_RESOURCE, /* one that cumr cannot measure, such as a pool's max_size */
    CUMR_LIMIT_OF_DEVICE,
    CUMR_LIMIT_OF_PROCESS,
    CUMR_LIMIT_OF_GROUP,
    CUMR_LIMIT_OF_CACHE,
    CUMR_LIMIT_OF_QUOTA
} cumr_limit_kind;

static inline const char *cumr_limit_name(cumr_limit_kind kind) {
    static const char *const names[] = {"resource", "device", "process", "group", "cache", "quota"};
    return names[kind];
}

typedef struct {
    size_t size;
    cumr_tag_id tag;
    const cumr_order *order;
    bool is_wake;
    int attempt;

    cumr_limit_kind limit;
    cumr_tag_id limit_tag; /* whose limit in a Quota it is; none for the total */
    size_t missing;
    size_t room; /* what that limit leaves */
} cumr_shortage;

/* What a resource's own limit leaves for a request. */
typedef struct {
    cumr_limit_kind kind;
    cumr_tag_id tag; /* a Quota gives only these two */
    size_t missing;
    size_t bytes;
    size_t idle; /* that it holds already, and could use */
    size_t page; /* in which it takes memory, if it knows */
} cumr_room;

/* What on_exhausted has answered. */
typedef struct {
    bool retries;
    cumr_tag_id victim; /* to put to sleep before that */
    cumr_buffer *buffer;
} cumr_remedy;
