/* Faults. Whether a candidate fails depends only on its number, so a run can be repeated. */
#include "adaptors/adaptor.h"
#include "core/base/tag.h"
#include "core/base/values.h"
#include "core/lifetime/beneath.h"

#include <cumr/faults.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    cumr_faults_options options;
    cumr_tag_id tag;
    cumr_faults_counts counts;
} plan;

typedef struct {
    cumr_resource base;
    cumr_lock lock;
    plan plan;
} faults;

/* From 0 up to 1; SplitMix64. */
static double draw(uint64_t seed, uint64_t number) {
    uint64_t bits = seed + number * 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static bool is_candidate(const plan *self, const cumr_request *request) {
    const cumr_faults_options *options = &self->options;
    return request->size >= options->min_size &&
           (!options->max_size || request->size <= options->max_size) &&
           cumr_tag_is_within(request->tag, self->tag);
}

static bool is_due(const plan *self) {
    const cumr_faults_options *options = &self->options;
    uint64_t number = self->counts.candidates;
    if (options->persist && self->counts.injected) return true;
    if (options->nth) return number == options->nth;
    return draw(options->seed, number) < options->chance;
}

/* These add an option to the error's text, as Lua takes it and with a comma after it. */
static void append_number(const char *name, uint64_t number) {
    if (number)
        cumr_set_error(CUMR_OK, "%s %s = %" PRId64 ",", cumr_last_error(), name, (int64_t)number);
}

static void append_chance(double chance) {
    char text[32];
    snprintf(text, sizeof text, "%g", chance);
    if (strtod(text, NULL) != chance) snprintf(text, sizeof text, "%.17g", chance);
    char *comma = strchr(text, ','); /* the host's locale may have it for a point */
    if (comma) *comma = '.';
    cumr_set_error(CUMR_OK, "%s chance = %s,", cumr_last_error(), text);
}

static void append_tag(const char *name) {
    char text[2 * CUMR_LONGEST_TAG + 1], *end = text;
    for (; *name; *end++ = *name++)
        if (*name == '"' || *name == '\\') *end++ = '\\';
    *end = '\0';
    cumr_set_error(CUMR_OK, "%s tag = \"%s\",", cumr_last_error(), text);
}

/* It gives all the options, since the faults before this one may have decided the program's way. */
static cumr_status inject(const plan *self, size_t size) {
    const cumr_faults_options *options = &self->options;
    cumr_set_error(CUMR_OK,
                   "out of memory: injected fault for %zu bytes (candidate %" PRIu64
                   "); repeat it with {",
                   size, self->counts.candidates);
    append_number("nth", options->nth);
    if (options->chance > 0) append_chance(options->chance);
    append_number("seed", options->seed);
    if (options->persist) cumr_set_error(CUMR_OK, "%s persist = true,", cumr_last_error());
    append_number("min_size", options->min_size);
    append_number("max_size",
                  options->max_size < CUMR_MAX_SIZE ? options->max_size : CUMR_MAX_SIZE);
    if (self->tag) append_tag(cumr_tag_name(self->tag));
    cumr_thread_state.injected_faults++;
    return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "%.*s }", (int)strlen(cumr_last_error()) - 1,
                     cumr_last_error());
}

static cumr_status admit(cumr_resource *mr, cumr_request *request) {
    faults *self = (faults *)mr;
    cumr_lock_acquire(&self->lock);
    bool fails = is_candidate(&self->plan, request);
    self->plan.counts.candidates += fails;
    fails = fails && is_due(&self->plan);
    self->plan.counts.injected += fails;
    plan seen;
    if (fails) seen = self->plan;
    cumr_lock_release(&self->lock);
    return fails ? inject(&seen, request->size) : CUMR_OK;
}

static const cumr_resource_ops ops = {.name = "Faults", .on.admit = admit};

static cumr_status make_plan(const cumr_faults_options *given, plan *self) {
    const cumr_faults_options *options = &self->options;
    const char *cause = NULL;
    *self = (plan){0};
    CUMR_TRY(cumr_read_struct("options", given, &self->options, sizeof self->options));
    if (!(options->chance >= 0 && options->chance <= 1)) cause = "chance must be from 0 to 1";
    else if (options->nth && options->chance > 0) cause = "give nth or chance, not both";
    else if (options->seed && options->chance == 0) cause = "seed needs a chance above 0";
    else if (options->persist && !options->nth && options->chance == 0)
        cause = "persist needs nth, or a chance above 0";
    else if (options->max_size && options->min_size > options->max_size)
        cause = "min_size is more than max_size";
    if (cause) return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s", cause);
    return cumr_tag_intern(options->tag, &self->tag);
}

cumr_status cumr_faults_create(cumr_resource *upstream, const cumr_faults_options *options,
                               cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    CUMR_REQUIRE(upstream);
    plan first;
    CUMR_TRY(make_plan(options, &first));
    CUMR_TRY(cumr_adaptor_new(sizeof(faults), &ops, upstream, mr));
    ((faults *)*mr)->plan = first;
    return CUMR_OK;
}

cumr_status cumr_faults_configure(cumr_resource *mr, const cumr_faults_options *options) {
    CUMR_REQUIRE(mr);
    plan next;
    cumr_resource *one;
    CUMR_TRY(make_plan(options, &next));
    CUMR_TRY(cumr_find_one(mr, &ops, &one));
    faults *self = (faults *)one;
    cumr_lock_acquire(&self->lock);
    self->plan = next;
    cumr_lock_release(&self->lock);
    return cumr_done_with(one, CUMR_OK);
}

cumr_status cumr_faults_get_counts(cumr_resource *mr, cumr_faults_counts *counts) {
    CUMR_REQUIRE(counts);
    cumr_faults_counts own = {0};
    cumr_resource *one;
    CUMR_TRY(cumr_write_struct("counts", &own, sizeof own, counts));
    CUMR_REQUIRE(mr);
    CUMR_TRY(cumr_find_one(mr, &ops, &one));
    faults *self = (faults *)one;
    cumr_lock_acquire(&self->lock);
    own = self->plan.counts;
    cumr_lock_release(&self->lock);
    return cumr_done_with(one, cumr_write_struct("counts", &own, sizeof own, counts));
}
