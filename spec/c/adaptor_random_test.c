/* Quota and Stats against a model, under seeded random requests and changes of limit. */
#include "c/adaptors.h"

enum { SEEDS = 4, STEPS = 4000, SLOTS = 48, LARGEST_CLASS = 22 };

static const struct {
    const char *name;
    int parent;
} tags[] = {{NULL, -1}, {"a", 0}, {"a/x", 1}, {"a/x/1", 2}, {"a/y", 1}, {"ab", 0}, {"ab/x", 5}};

typedef struct {
    void *ptr;
    cumr_buffer *buffer;
    size_t size;
    int tag;
} allocation;

static struct model {
    size_t limits[COUNT_OF(tags)];
    cumr_stats_figures by_tag[COUNT_OF(tags)], by_size[LARGEST_CLASS + 1];
    allocation slots[SLOTS];
    size_t admitted, refused;
} model;

static cumr_resource *mr;
static CUstream streams[2];
static uint32_t seed;

static size_t below(size_t bound) {
    return next_random(&seed) % bound;
}

static cumr_stats_figures *class_of(size_t size) {
    int bits = 0;
    while ((size_t)1 << bits < size) bits++;
    return &model.by_size[bits];
}

static size_t available_to(int tag) {
    size_t least = CUMR_NO_LIMIT;
    for (; tag >= 0; tag = tags[tag].parent) {
        size_t limit = model.limits[tag], used = model.by_tag[tag].current_bytes;
        size_t room = limit > used ? limit - used : 0;
        if (limit != CUMR_NO_LIMIT && room < least) least = room;
    }
    return least;
}

static void add(cumr_stats_figures *figures, size_t size) {
    figures->current_bytes += size;
    figures->total_bytes += size;
    figures->current_count++;
    figures->total_count++;
    if (figures->current_bytes > figures->peak_bytes) figures->peak_bytes = figures->current_bytes;
}

static void subtract(cumr_stats_figures *figures, size_t size) {
    figures->current_bytes -= size;
    figures->current_count--;
}

/* Many requests are for just what is left, or for a byte more. */
static size_t choose_size(size_t room) {
    if (room && room < (size_t)1 << LARGEST_CLASS && !below(4)) return room + below(2);
    return 1 + below((size_t)1 << below(LARGEST_CLASS + 1));
}

static void request(allocation *slot) {
    int tag = (int)below(COUNT_OF(tags));
    size_t room = available_to(tag), size = choose_size(room);
    CUstream stream = streams[below(2)];
    assert_ok(cumr_tag_set(tags[tag].name));
    cumr_status status = below(4) ? cumr_allocate(mr, size, stream, &slot->ptr)
                                  : cumr_buffer_allocate(mr, size, stream, &slot->buffer);
    if (size > room) {
        assert_fails(status, CUMR_ERROR_REFUSED, "quota exceeded");
        model.refused++;
        return;
    }
    assert_ok(status);
    model.admitted++;
    slot->size = size;
    slot->tag = tag;
    add(class_of(size), size);
    for (; tag >= 0; tag = tags[tag].parent) add(&model.by_tag[tag], size);
}

static void release(allocation *slot) {
    if (!below(8)) assert_ok(cumr_record_stream(mr, slot->ptr, streams[below(2)]));
    if (slot->buffer) assert_ok(cumr_buffer_release(slot->buffer));
    else if (below(4)) assert_ok(cumr_deallocate(mr, slot->ptr));
    else assert_ok(cumr_deallocate_on(mr, slot->ptr, streams[below(2)]));
    subtract(class_of(slot->size), slot->size);
    for (int tag = slot->tag; tag >= 0; tag = tags[tag].parent)
        subtract(&model.by_tag[tag], slot->size);
    *slot = (allocation){0};
}

static void change_a_limit(void) {
    size_t tag = below(COUNT_OF(tags));
    model.limits[tag] = below(3) ? below(2 * model.by_tag[tag].current_bytes + MIB) : CUMR_NO_LIMIT;
    assert_ok(cumr_quota_set_limit(mr, tags[tag].name, model.limits[tag]));
}

static void reset_peaks(void) {
    assert_ok(cumr_stats_reset_peaks(mr));
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        model.by_tag[i].peak_bytes = model.by_tag[i].current_bytes;
    for (size_t i = 0; i <= LARGEST_CLASS; i++)
        model.by_size[i].peak_bytes = model.by_size[i].current_bytes;
}

static void assert_figures(const cumr_stats_figures *actual, const cumr_stats_figures *expected) {
    assert_int_equal(actual->current_bytes, expected->current_bytes);
    assert_int_equal(actual->peak_bytes, expected->peak_bytes);
    assert_int_equal(actual->total_bytes, expected->total_bytes);
    assert_int_equal(actual->current_count, expected->current_count);
    assert_int_equal(actual->total_count, expected->total_count);
}

static void compare_class(void *total_count, const cumr_stats_figures *figures) {
    if (!figures->max_size) return;
    assert_figures(figures, class_of(figures->max_size));
    *(uint64_t *)total_count += figures->total_count;
}

static void compare(void) {
    uint64_t total_count = 0;
    for (int tag = 0; tag < (int)COUNT_OF(tags); tag++) {
        cumr_stats_figures figures = figures_of(mr, tags[tag].name);
        cumr_quota_usage usage = usage_of(mr, tags[tag].name);
        assert_figures(&figures, &model.by_tag[tag]);
        assert_int_equal(usage.used_bytes, model.by_tag[tag].current_bytes);
        assert_int_equal(usage.limit, model.limits[tag]);
        assert_int_equal(usage.available_bytes, available_to(tag));
    }
    assert_ok(cumr_stats_visit(mr, compare_class, &total_count));
    assert_int_equal(total_count, model.admitted);
}

/* A look at the figures calls in all credit, so most steps go without one. */
static void play(void) {
    model = (struct model){0};
    for (size_t i = 0; i < COUNT_OF(tags); i++) model.limits[i] = CUMR_NO_LIMIT;
    for (int step = 0; step < STEPS; step++) {
        allocation *slot = &model.slots[below(SLOTS)];
        if (slot->size) release(slot);
        else request(slot);
        if (!below(60)) change_a_limit();
        if (!below(100)) compare();
        if (!below(500)) reset_peaks();
    }
    for (allocation *slot = model.slots; slot < model.slots + SLOTS; slot++)
        if (slot->size) release(slot);
    compare();
    assert_true(model.admitted > STEPS / 10 && model.refused > STEPS / 100);
}

TEST(limits_and_figures_follow_the_model) {
    streams[0] = host_stream_create();
    for (uint32_t first_seed = 1; first_seed <= SEEDS; first_seed++) {
        seed = first_seed;
        mr = stack_on(*state, first_seed < SEEDS ? source_cache(0) : source_create(SOURCE_POOL));
        play();
        cumr_resource_release(mr);
    }
    host_stream_destroy(streams[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TAGGED_WITH(limits_and_figures_follow_the_model, "Quota over Stats", "QS"),
        TAGGED_WITH(limits_and_figures_follow_the_model, "Stats over Quota", "SQ"),
        TAGGED_WITH(limits_and_figures_follow_the_model, "two of each", "SQSAQ"),
        TAGGED_WITH(limits_and_figures_follow_the_model, "all four", "TLQF"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
