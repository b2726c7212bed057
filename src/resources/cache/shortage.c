/* The message of a request that found no memory. */
#include "resources/cache/cache.h"

#include "core/base/values.h"
#include "core/device/charges.h"
#include "core/device/member.h"

#include <stdio.h>

enum { LONGEST_PART = 128 };

static bool is_own_limit(int device, size_t room) {
    cumr_group_terms terms;
    cumr_member_terms(&terms);
    size_t limit = cumr_min(cumr_footprint_limit(device), terms.cap);
    return !cumr_is_member || cumr_less(limit, cumr_member_held[device]) <= room;
}

/* Of the things that bound the cache's growth, the one that leaves least. */
static void name_cause(const cache *self, size_t size, size_t reserved_bytes, size_t free_bytes,
                       char *text) {
    const cache *head = self->head;
    size_t own = head->limit < head->device_bytes ? cache_room(head, reserved_bytes) : SIZE_MAX;
    size_t process = cumr_footprint_room(self->base.context->ordinal, 0);
    size_t least = process < free_bytes ? process : free_bytes;
    size_t addresses = self->large.size > reserved_bytes ? self->large.size - reserved_bytes : 0;
    if (addresses < own && addresses < least && size <= head->limit)
        snprintf(text, LONGEST_PART, "the cache could reserve only %s of addresses",
                 cumr_format_size(self->large.size).text);
    else if (own <= least)
        snprintf(text, LONGEST_PART, "the cache is full, and its limit is %s",
                 cumr_format_size(head->limit).text);
    else if (process < free_bytes)
        snprintf(text, LONGEST_PART, "%s",
                 is_own_limit(self->base.context->ordinal, process) ? "the process is at its limit"
                                                                    : "its group has no room");
    else snprintf(text, LONGEST_PART, "the device has too little free");
}

cumr_status cache_explain_shortage(cache *self, size_t size) {
    int device = self->base.context->ordinal;
    char request[LONGEST_PART] = "", cause[LONGEST_PART], device_free[LONGEST_PART] = "";
    size_t free_bytes, total_bytes;
    cumr_cache_usage usage;
    cache_read_usage(self, &usage);
    bool is_known = cumr_device_memory_info(device, &free_bytes, &total_bytes) == CUMR_OK;
    if (cumr_driver_is_down) return CUMR_DRIVER_IS_DOWN(); /* which is why no wait would end */
    if (!is_known) free_bytes = self->device_bytes;
    else
        snprintf(device_free, sizeof device_free, "; the device's size is %s, of which %s is free",
                 cumr_format_size(total_bytes).text, cumr_format_size(free_bytes).text);
    if (size >= 1024) snprintf(request, sizeof request, " (%s)", cumr_format_size(size).text);
    name_cause(self, size, usage.reserved_bytes, free_bytes, cause);
    cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY,
                   "out of memory: cannot allocate %zu bytes%s on device %d: %s; the cache has %s "
                   "live, %s reserved and %s pending, and its largest free block is %s%s",
                   size, request, device, cause, cumr_format_size(usage.live_bytes).text,
                   cumr_format_size(usage.reserved_bytes).text,
                   cumr_format_size(usage.pending_bytes).text,
                   cumr_format_size(usage.largest_free_block).text, device_free);
    return cumr_footprint_name_limit(device);
}
