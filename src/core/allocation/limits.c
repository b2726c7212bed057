/* Finding the limit that a request has met. It is worked out when someone asks, so a failure that
 * nobody looks into costs nothing more. */
#include "core/allocation/failure.h"
#include "core/allocation/neighbours.h"
#include "core/allocation/routing.h"
#include "core/allocation/shortage.h"
#include "core/allocation/trim.h"
#include "core/device/charges.h"
#include "core/device/member.h"
#include "core/lifetime/front.h"

#include <cumr/device.h>

static cumr_resource *with_reference(cumr_resource *mr) {
    if (mr) cumr_resource_ref(mr);
    return mr;
}

static cumr_resource *next_level(cumr_resource *level, const cumr_shortage *shortage) {
    cumr_request request = {.size = shortage->size, .tag = shortage->tag, .order = shortage->order};
    cumr_resource *next = NULL;
    cumr_branch *branch;
    cumr_entry entry;
    if (level->ops == &cumr_front_ops && cumr_resource_enter(level, &entry) == CUMR_OK) {
        next = with_reference(entry.mr);
        cumr_holds_leave(entry.holds, 1);
    } else if (!level->is_router) {
        next = with_reference(level->upstream);
    } else if (cumr_route_choose((cumr_router *)level, &request, &branch) == CUMR_OK) {
        next = with_reference(branch->holds.resource);
        cumr_branch_leave(branch, 1);
    }
    return next;
}

cumr_resource *cumr_next_level(cumr_resource *level, const cumr_shortage *shortage) {
    cumr_resource *next;
    CUMR_KEEPING_ERROR(next = next_level(level, shortage));
    return next;
}

static void narrow(cumr_room *room, cumr_limit_kind kind, size_t bytes) {
    if (bytes >= room->bytes) return;
    room->kind = kind;
    room->bytes = bytes;
}

static void narrow_to_device(int device, cumr_room *room) {
    size_t free_bytes, total_bytes;
    cumr_footprint footprint;
    cumr_group_terms terms;
    cumr_footprint_read(device, &footprint);
    cumr_member_terms(&terms);
    size_t held = (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
    size_t limit = cumr_min(footprint.limit, terms.cap);
    if (limit != CUMR_NO_LIMIT) narrow(room, CUMR_LIMIT_OF_PROCESS, cumr_less(limit, held));
    if (cumr_is_member) narrow(room, CUMR_LIMIT_OF_GROUP, cumr_footprint_room(device, 0));
    if (cumr_device_memory_info(device, &free_bytes, &total_bytes) == CUMR_OK)
        narrow(room, CUMR_LIMIT_OF_DEVICE, free_bytes);
}

/* Where the figures say that it fits, the free memory is in pieces, and a page more may do. */
static void measure_source(cumr_resource *source, cumr_shortage *shortage) {
    cumr_room room = {.bytes = CUMR_NO_LIMIT, .page = source->page_size};
    size_t size = shortage->size;
    if (source->ops->measure) source->ops->measure(source, shortage, &room);
    if (cumr_device_of_memory(source) != CUMR_NO_DEVICE)
        narrow_to_device(source->context->ordinal, &room);
    size_t page = cumr_max(room.page, CUMR_SMALLEST_PAGE);
    if (cumr_less(room.bytes, room.page ? page : CUMR_LARGEST_PIECE) >= size) return;
    shortage->limit = room.kind;
    shortage->room = room.bytes;
    shortage->missing = cumr_less(cumr_less(size, room.bytes), room.idle);
    if (!shortage->missing) shortage->missing = cumr_min(size, page);
}

void cumr_measure_shortage(cumr_resource *level, cumr_status failure, cumr_shortage *shortage) {
    cumr_room room = {.bytes = CUMR_NO_LIMIT};
    shortage->limit = CUMR_LIMIT_OF_RESOURCE;
    shortage->limit_tag = CUMR_NO_TAG;
    shortage->missing = shortage->size;
    if (failure == CUMR_OVER_QUOTA && level->ops->measure) {
        level->ops->measure(level, shortage, &room);
        shortage->limit = CUMR_LIMIT_OF_QUOTA;
        shortage->limit_tag = room.tag;
        if (room.missing) shortage->missing = room.missing;
    }
    if (failure == CUMR_OVER_QUOTA) return;
    cumr_resource_ref(level);
    for (cumr_resource *next; (next = cumr_next_level(level, shortage)); level = next)
        cumr_resource_unref(level);
    if (!level->upstream) CUMR_KEEPING_ERROR(measure_source(level, shortage));
    cumr_resource_unref(level);
}

static bool is_over_quota(cumr_resource *level, cumr_shortage *request) {
    cumr_room room = {.bytes = CUMR_NO_LIMIT};
    cumr_resource_ref(level);
    while (level) {
        if (level->upstream && level->ops->measure) level->ops->measure(level, request, &room);
        cumr_resource *next = room.missing ? NULL : cumr_next_level(level, request);
        cumr_resource_unref(level);
        level = next;
    }
    if (!room.missing) return false;
    request->limit = CUMR_LIMIT_OF_QUOTA;
    request->limit_tag = room.tag;
    request->missing = room.missing;
    request->room = cumr_less(request->size, room.missing);
    return true;
}

static void examine(cumr_resource *mr, int device, cumr_shortage *request,
                    cumr_memory_state *memory) {
    cumr_room room = {.bytes = CUMR_NO_LIMIT};
    request->room = 0;
    if (mr && !is_over_quota(mr, request))
        cumr_measure_shortage(mr, CUMR_ERROR_OUT_OF_MEMORY, request);
    if (!mr) {
        narrow_to_device(device, &room);
        request->limit = room.kind;
        request->room = room.kind ? room.bytes : 0;
    }
    cumr_read_memory_state(device, memory);
    memory->limit = request->limit;
    memory->room = request->room;
    memory->tag_parts = 0;
    for (cumr_tag_id tag = request->limit_tag; tag; tag = cumr_tag_parent(tag)) memory->tag_parts++;
}

void cumr_examine_failure(cumr_resource *mr, int device, cumr_shortage *request,
                          cumr_memory_state *memory) {
    CUMR_KEEPING_ERROR(examine(mr, device, request, memory));
}
