#include "core/allocation/failure.h"

#include "core/base/values.h"
#include "core/stream/stream_tags.h"

#include <stdio.h>
#include <string.h>

enum { NAMED_TAGS = 3, QUICK_NANOSECONDS = 1000 * 1000, PAUSES_IN_A_CENSUS = 20 };

_Atomic(void (*)(const cumr_failure *)) cumr_write_failure_report;

/* A census reads every live block. Where that is slow, a server that refuses many requests names
 * the tags of a recent one, and so spends a twentieth of its time on this at most. */
static struct {
    cumr_lock lock;
    int64_t good_until;
    cumr_tag_total tags[NAMED_TAGS];
} recent[CUMR_MAX_DEVICES];

static bool recall(int device, cumr_tag_total *tags) {
    int64_t now = cumr_now();
    cumr_lock_acquire(&recent[device].lock);
    bool is_good = now < recent[device].good_until;
    memcpy(tags, recent[device].tags, sizeof recent[device].tags);
    cumr_lock_release(&recent[device].lock);
    return is_good;
}

static bool take_census(int device, cumr_census *census) {
    int64_t start = cumr_now();
    bool is_done;
    CUMR_KEEPING_ERROR(is_done = cumr_take_census(device, census));
    int64_t end = cumr_now(), spent = end - start;
    cumr_lock_acquire(&recent[device].lock);
    recent[device].good_until = spent > QUICK_NANOSECONDS ? end + PAUSES_IN_A_CENSUS * spent : 0;
    memcpy(recent[device].tags, census->tags, sizeof recent[device].tags);
    cumr_lock_release(&recent[device].lock);
    return is_done;
}

/* A script's own words reach the caller as they are. */
static bool has_cumrs_words(void) {
    const char *text = cumr_last_error();
    return strstr(text, "out of memory") == text || strstr(text, "quota exceeded") == text;
}

static void name_tags(cumr_status status, const cumr_tag_total *tags) {
    char text[NAMED_TAGS * 128];
    size_t length = 0, count = 0;
    for (; count < NAMED_TAGS && tags[count].bytes; count++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s'%.64s' with %s",
                                   count ? ", " : "", cumr_tag_name(tags[count].tag),
                                   cumr_format_size(tags[count].bytes).text);
    if (count && has_cumrs_words())
        cumr_set_error(status, "%.*s; the largest %s %s", (int)(CUMR_ERROR_SIZE - 32 - length),
                       cumr_last_error(), count > 1 ? "tags are" : "tag is", text);
}

CUMR_SLOW_PATH void cumr_explain_failure(cumr_status status, cumr_resource *mr, int device,
                                         size_t size, const cumr_order *order) {
    void (*write_report)(const cumr_failure *) = cumr_write_failure_report;
    if ((status != CUMR_ERROR_OUT_OF_MEMORY && status != CUMR_ERROR_REFUSED) ||
        device == CUMR_NO_DEVICE || (!write_report && !cumr_tag_last()) || cumr_driver_is_down ||
        cumr_error_is_no_host_memory())
        return;
    cumr_failure failure = {device, .request = {.size = size, .order = order}};
    if ((write_report || !recall(device, failure.holders.tags)) &&
        !take_census(device, &failure.holders))
        return;
    name_tags(status, failure.holders.tags);
    if (!write_report) return;
    CUMR_KEEPING_ERROR(failure.request.tag = cumr_tag_for(order));
    cumr_examine_failure(mr, device, &failure.request, &failure.memory);
    CUMR_KEEPING_ERROR(write_report(&failure));
}
