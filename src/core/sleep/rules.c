#include "core/sleep/rules.h"

#include "core/base/values.h"

#include <string.h>

enum { TAG_IDS = UINT16_MAX + 1 };
enum { IS_COHORT = 1, DISCARDS = 2, IS_OPEN = 4 };

atomic_bool cumr_has_sleep_rules;

/* A tag's own rule, and the one for each tag right beneath it. */
static struct { atomic_uchar own, each; } rules[TAG_IDS];
static _Atomic cumr_tag_id last_with_rule;

/* How often a tag is being kept awake: itself, and together with all beneath it. */
static struct { atomic_uint own, within; } holds[TAG_IDS];

/* Whether a tag, or one right beneath it, has had memory as part of a cohort above it. */
static struct { atomic_bool own, each; } is_bound[TAG_IDS];

static unsigned rule_of(cumr_tag_id tag) {
    if (!tag) return 0;
    unsigned own = rules[tag].own;
    return own ? own : rules[cumr_tag_parent(tag)].each;
}

cumr_tag_id cumr_sleep_find_cohort(cumr_tag_id tag) {
    while (tag && !rule_of(tag)) tag = cumr_tag_parent(tag);
    return tag;
}

void cumr_sleep_note_served(cumr_tag_id tag, cumr_tag_id cohort) {
    for (; tag && tag != cohort && !is_bound[tag].own; tag = cumr_tag_parent(tag))
        is_bound[tag].own = is_bound[cumr_tag_parent(tag)].each = true;
}

cumr_status cumr_sleep_intern(const char *name, cumr_tag_id *tag) {
    CUMR_TRY(cumr_tag_intern(name, tag));
    if (*tag && strcmp(basename(name), "*") == 0) *tag = cumr_tag_parent(*tag);
    return CUMR_OK;
}

bool cumr_sleep_discards(cumr_tag_id tag) {
    return rule_of(cumr_sleep_cohort_of(tag)) & DISCARDS;
}

bool cumr_sleep_is_open_to_outside(cumr_tag_id tag) {
    return rule_of(cumr_sleep_cohort_of(tag)) & IS_OPEN;
}

bool cumr_sleep_has_cohort_within(cumr_tag_id tag, bool must_be_open_to_outside) {
    unsigned wanted = must_be_open_to_outside ? IS_OPEN : IS_COHORT;
    for (unsigned at = 0; at <= last_with_rule; at++)
        if ((rules[at].own | rules[at].each) & wanted && cumr_tag_is_within((cumr_tag_id)at, tag))
            return true;
    return rule_of(tag) & wanted;
}

cumr_status cumr_let_sleep(const char *tag, const cumr_let_sleep_options *options) {
    CUMR_REFUSE_IF_FORKED();
    cumr_let_sleep_options own;
    cumr_tag_id id;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(cumr_tag_intern(tag, &id));
    if (!id) return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "name the tag that may sleep");
    const char *star = strchr(tag, '*');
    if (star && (star[1] || (star != tag && star[-1] != '/')))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "in \"%.64s\", a * must be the whole of the last part, as in \"models/*\"",
                         tag);
    if (star) id = cumr_tag_parent(id);
    if (star ? is_bound[id].each : is_bound[id].own)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "\"%.64s\" has already allocated on the pages of '%s'; name it with "
                         "let_sleep before that",
                         tag, cumr_tag_name(cumr_sleep_find_cohort(id)));
    for (cumr_tag_id last = last_with_rule; last < id;)
        atomic_compare_exchange_weak(&last_with_rule, &last, id);
    *(star ? &rules[id].each : &rules[id].own) =
        IS_COHORT | (own.discard ? DISCARDS : 0) | (own.from_outside ? IS_OPEN : 0);
    cumr_has_sleep_rules = true;
    return CUMR_OK;
}

void cumr_stay_awake_add(cumr_tag_id tag) {
    holds[tag].own++;
    for (; tag; tag = cumr_tag_parent(tag)) holds[tag].within++;
}

bool cumr_stay_awake_remove(cumr_tag_id tag) {
    unsigned count = holds[tag].own;
    while (count && !atomic_compare_exchange_weak(&holds[tag].own, &count, count - 1)) {
    }
    for (; count && tag; tag = cumr_tag_parent(tag)) holds[tag].within--;
    return count;
}

bool cumr_stays_awake(cumr_tag_id tag) {
    if (tag && holds[tag].within && rule_of(tag))
        for (unsigned at = tag; at < TAG_IDS; at++) /* a tag comes after its parent */
            if (holds[at].own && cumr_sleep_find_cohort((cumr_tag_id)at) == tag) return true;
    while (tag && !holds[tag].own) tag = cumr_tag_parent(tag);
    return holds[tag].own;
}

cumr_status cumr_stay_awake_begin(const char *tag) {
    cumr_tag_id id;
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_sleep_intern(tag, &id));
    cumr_stay_awake_add(id);
    return CUMR_OK;
}

cumr_status cumr_stay_awake_end(const char *tag) {
    cumr_tag_id id;
    CUMR_TRY(cumr_sleep_intern(tag, &id));
    if (cumr_stay_awake_remove(id)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the tag \"%.64s\" is not being kept awake",
                     tag ? tag : "");
}
