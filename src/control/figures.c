/* A process's figures for one device. They are gathered when someone asks, so that being watched
 * adds nothing to an allocation. */
#include "control/control.h"

#include "adaptors/stats.h"
#include "core/allocation/census.h"
#include "core/allocation/neighbours.h"
#include "core/base/largest.h"
#include "core/base/tag.h"
#include "core/device/charges.h"
#include "core/device/member.h"
#include "core/lifetime/beneath.h"
#include "resources/cache/interface.h"

#include <stdio.h>
#include <string.h>

enum { TAG_IDS = UINT16_MAX + 1 };

uint64_t (*cumr_control_live_bytes)(int device);

typedef struct {
    cumr_resource **items;
    size_t count;
} gathering;

static bool has_figures(cumr_resource *mr, const void *device) {
    return (cumr_resource_is_stats(mr) || cumr_resource_is_cache(mr)) && mr->is_open &&
           cumr_device_of_memory(mr) == *(const int *)device;
}

static bool is_other_stats(cumr_resource *mr, const void *above) {
    return mr != above && cumr_resource_is_stats(mr);
}

static bool contains(const cumr_found *found, const cumr_resource *mr) {
    for (size_t i = 0; i < found->count; i++)
        if (found->items[i] == mr) return true;
    return false;
}

static void list_largest_tags(const size_t *bytes, cumr_device_figures *figures) {
    cumr_tag_total largest[CUMR_MOST_SHOWN_TAGS] = {0};
    for (size_t tag = CUMR_NO_TAG + 1; tag < TAG_IDS; tag++) {
        cumr_tag_total total = {.tag = (cumr_tag_id)tag, .bytes = bytes[tag]};
        if (total.bytes) CUMR_KEEP_LARGEST(largest, &total, bytes);
    }
    for (size_t i = 0; i < CUMR_MOST_SHOWN_TAGS && largest[i].bytes; i++, figures->tag_count++) {
        figures->tags[i].bytes = largest[i].bytes;
        snprintf(figures->tags[i].name, sizeof figures->tags[i].name, "%s",
                 cumr_tag_name(largest[i].tag));
    }
}

/* A Stats beneath another counts the same blocks. */
static void read_tags(const gathering *all, cumr_device_figures *figures) {
    cumr_found beneath = {0};
    size_t *bytes = NULL;
    for (size_t i = 0; i < all->count; i++)
        if (cumr_resource_is_stats(all->items[i]))
            cumr_find_beneath(all->items[i], is_other_stats, all->items[i], &beneath);
    for (size_t i = 0; i < all->count; i++) {
        if (!cumr_resource_is_stats(all->items[i]) || contains(&beneath, all->items[i])) continue;
        if (!bytes) bytes = calloc(TAG_IDS, sizeof *bytes);
        if (bytes) cumr_stats_add_own_bytes(all->items[i], bytes);
    }
    if (bytes) list_largest_tags(bytes, figures);
    free(bytes);
    cumr_found_drop(&beneath, CUMR_OK);
}

/* Only where there is one cache is its limit the process's too. */
static void read_caches(const gathering *all, cumr_device_figures *figures) {
    size_t caches = 0, limit = CUMR_NO_LIMIT;
    for (size_t i = 0; i < all->count; i++) {
        if (!cumr_resource_is_cache(all->items[i])) continue;
        limit = cumr_cache_most_bytes(all->items[i]);
        caches++;
    }
    if (caches == 1) figures->limit = cumr_min(figures->limit, limit);
}

void cumr_control_read_figures(int device, cumr_device_figures *figures) {
    gathering all;
    cumr_footprint footprint;
    cumr_group_terms terms;
    cumr_memory_state memory;
    size_t total;
    cumr_member_terms(&terms);
    cumr_footprint_read(device, &footprint);
    cumr_device_uuid(device, figures->uuid);
    cumr_device_total_memory(device, &total);
    figures->ordinal = (uint32_t)device;
    figures->total = total;
    figures->reserved = (uint64_t)footprint.bytes[CUMR_ALL_SIZES].current;
    figures->peak = (uint64_t)footprint.bytes[CUMR_ALL_SIZES].peak;
    figures->limit = cumr_min(footprint.limit, terms.cap);
    figures->sleeping = cumr_sleeping_bytes[device];
    figures->refusals = cumr_refusals(device);
    cumr_read_memory_state(device, &memory);
    figures->live = memory.live;
    all.items = cumr_resource_gather(has_figures, &device, &all.count);
    read_caches(&all, figures);
    read_tags(&all, figures);
    if (cumr_control_live_bytes) figures->live = cumr_control_live_bytes(device);
    for (size_t i = 0; i < all.count; i++) cumr_resource_unref(all.items[i]);
    free(all.items);
}
