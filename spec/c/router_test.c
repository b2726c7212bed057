/* A C caller's pointers through a Router, for each kind of branch: whatever happens to a pointer,
 * the branch that it came by is charged for it until its release, and no other is. */
#include "c/routers.h"

#include <stdio.h>

enum { A, B, USUAL, BRANCHES };
static const char *const tags[BRANCHES] = {"a", "b", NULL};

/* Each branch is a Stats over a Quota. */
typedef struct {
    const char *source; /* beneath the Quota; all branches can share `cache` */
    const char *target; /* what route returns, made of `stats` */
    bool is_cached;
} shape;

static const shape own_caches = {"new_cache()", "stats", true};
static const shape one_cache = {"cache", "stats", true};
static const shape traces = {"cache", "cumr.Trace:new(stats)", true};
static const shape virtual_memory = {"cumr.VirtualMemoryResource:new(0)", "stats", false};
static const shape pools = {"Base:new(0, {})", "stats", false};
static const shape routers_above = {"cache", "Router:new(stats)", true};
static const shape routers_beneath = {"by_tag(cache, { a = Stats:new(cache), b = new_cache() })",
                                      "stats", true};

typedef struct {
    const shape *shape;
    bool has_top; /* a Trace, a Stats and a Quota above the Router */
    size_t size;
} variant;

static cumr_resource *mr, *branches[BRANCHES];
static variant now;
static size_t size;
static cumr_stream *streams[2];
static CUstream stream, other;

static int setup(void **state) {
    char text[1024];
    int outcome = script_setup(state);
    now = *(const variant *)*state;
    size = now.size;
    snprintf(text, sizeof text,
             "cache, counters, to = new_cache(), {}, {}\n"
             "for _, tag in ipairs { 'a', 'b', '' } do\n"
             "  local stats = Stats:new(Quota:new(%s))\n"
             "  counters[tag], to[tag] = stats, %s\n"
             "end\n"
             "router = by_tag(to[''], to)\n"
             "return %s",
             now.shape->source, now.shape->target,
             now.has_top ? "cumr.Trace:new(Stats:new(Quota:new(router)))" : "router");
    mr = routed_open(text);
    branches[A] = policy_handle("counters.a");
    branches[B] = policy_handle("counters.b");
    branches[USUAL] = policy_handle("counters['']");
    for (int i = 0; i < 2; i++) assert_ok(cumr_stream_create(0, &streams[i]));
    stream = cumr_stream_handle(streams[0]);
    other = cumr_stream_handle(streams[1]);
    return outcome;
}

static int teardown(void **state) {
    for (int i = 0; i < 2; i++) cumr_stream_release(streams[i]);
    return routed_teardown(state);
}

/* A Quota charges virtual memory in whole pages. */
static bool is_charged(cumr_resource *stack, size_t count) {
    size_t counted = figures_of(stack, NULL).current_bytes, used = usage_of(stack, NULL).used_bytes;
    size_t each = now.shape == &virtual_memory && size < 2 * MIB ? 2 * MIB : size;
    if (counted == count * size && used == count * each) return true;
    print_error("%zu bytes counted and %zu charged, for %zu of %zu\n", counted, used, count, size);
    return false;
}

/* How many blocks each branch has. The search from the top adds up the branches if it has to. */
#define assert_blocks(a, b, usual)                                                                 \
    do {                                                                                           \
        assert_true(is_charged(branches[A], a));                                                   \
        assert_true(is_charged(branches[B], b));                                                   \
        assert_true(is_charged(branches[USUAL], usual));                                           \
        assert_true(is_charged(mr, (size_t)((a) + (b) + (usual))));                                \
    } while (0)
#define assert_only(branch, count)                                                                 \
    assert_blocks((branch) == A ? (count) : 0, (branch) == B ? (count) : 0,                        \
                  (branch) == USUAL ? (count) : 0)

static void *take(int branch) {
    return allocate_as(tags[branch], mr, size, stream);
}

static void give_back(void *ptr) {
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(each_release_refunds_the_branch_that_it_came_by_under_any_tag) {
    void *live[12] = {0};
    size_t counts[BRANCHES] = {0};
    uint32_t seed = 1;
    for (int i = 0; i < 100; i++) {
        size_t slot = next_random(&seed) % COUNT_OF(live), branch = slot % BRANCHES;
        assert_ok(cumr_tag_set(tags[next_random(&seed) % BRANCHES]));
        if (live[slot]) give_back(live[slot]), live[slot] = NULL, counts[branch]--;
        else live[slot] = take((int)branch), counts[branch]++;
        assert_blocks(counts[A], counts[B], counts[USUAL]);
    }
    for (size_t i = 0; i < COUNT_OF(live); i++) give_back(live[i]);
    assert_blocks(0, 0, 0);
    assert_asked(now.shape == &routers_beneath ? 2 * BRANCHES : BRANCHES);
}

TEST(another_thread_frees_to_the_right_branch) {
    void *a = take(A), *b = take(B), *usual = take(USUAL);
    assert_ok(deallocate_elsewhere(mr, b));
    assert_blocks(1, 0, 1);
    assert_ok(deallocate_elsewhere(mr, usual));
    assert_blocks(1, 0, 0);
    assert_ok(deallocate_elsewhere(mr, a));
    assert_blocks(0, 0, 0);
}

static void assert_reuse_waits_for_the_other_stream(bool is_recorded) {
    for (int branch = 0; branch < BRANCHES; branch++) {
        void *ptr = take(branch);
        give_back(take(branch));
        if (is_recorded) assert_ok(cumr_record_stream(mr, ptr, other));
        assert_only(branch, 1);
        host_stream_sync(stream);
        late_read_begin(ptr, size, other);
        assert_ok(is_recorded ? cumr_deallocate(mr, ptr) : cumr_deallocate_on(mr, ptr, other));
        void *next[] = {take(branch), take(branch)};
        for (int i = 0; i < 2; i++) queue_fill(next[i], size, 'n', stream);
        late_read_end();
        assert_only(branch, 2);
        for (int i = 0; i < 2; i++) give_back(next[i]);
        assert_ok(cumr_device_sync(0));
    }
}

TEST(a_release_on_another_stream_is_ordered_there) {
    assert_reuse_waits_for_the_other_stream(false);
}

TEST(a_recorded_stream_holds_the_memory_back) {
    assert_reuse_waits_for_the_other_stream(true);
}

TEST(recording_a_stream_changes_no_charge) {
    void *a = take(A), *b = take(B), *usual = take(USUAL);
    for (int i = 0; i < 6; i++)
        assert_ok(cumr_record_stream(mr, (void *[]){a, b, usual}[i % 3], other));
    assert_blocks(1, 1, 1);
    give_back(b);
    assert_blocks(1, 0, 1);
    give_back(a);
    give_back(usual);
    assert_blocks(0, 0, 0);
}

TEST(an_aligned_pointer_is_charged_to_its_branch_with_its_padding) {
    for (int branch = 0; branch < BRANCHES; branch++) {
        void *ptr;
        assert_ok(cumr_tag_set(tags[branch]));
        assert_ok(cumr_allocate_aligned(mr, size, 256, stream, &ptr));
        assert_only(branch, 1);
        give_back(ptr);
        assert_ok(cumr_allocate_aligned(mr, size, 64 * KIB, stream, &ptr));
        assert_int_equal((uintptr_t)ptr % (64 * KIB), 0);
        assert_int_equal(figures_of(branches[branch], NULL).current_bytes, size + 64 * KIB - 1);
        queue_fill(ptr, size, 'p', stream);
        assert_true(is_filled(ptr, size, 'p', stream));
        give_back(ptr);
        assert_blocks(0, 0, 0);
    }
}

TEST(a_part_keeps_the_pointer_that_it_lies_in_and_its_charge) {
    cumr_resource *parts = policy_handle("Base:new(0, {})");
    for (int branch = 0; branch < BRANCHES; branch++) {
        cumr_buffer *part;
        void *before = take(B), *ptr = take(branch);
        assert_ok(cumr_buffer_from_handle((char *)ptr + 768, 8, parts, NULL, stream, &part));
        give_back(before);
        give_back(ptr);
        assert_true(is_charged(branches[branch], 1));
        assert_invalid(cumr_deallocate(mr, ptr), "not out");
        assert_ok(cumr_buffer_release(part));
        assert_blocks(0, 0, 0);
    }
}

TEST(from_handle_refuses_a_pointer_that_is_out_and_it_can_still_be_freed) {
    cumr_resource *router = policy_handle("router");
    for (int i = 0; i < 2 * BRANCHES; i++) {
        cumr_buffer *buffer;
        int branch = i % BRANCHES;
        cumr_resource *level = i < BRANCHES ? router : branches[branch];
        void *ptr = take(branch);
        assert_invalid(cumr_buffer_from_handle(ptr, size, level, NULL, stream, &buffer),
                       "already out");
        assert_only(branch, 1);
        give_back(ptr);
        assert_blocks(0, 0, 0);
    }
}

TEST(a_double_free_is_refused_and_refunds_nothing) {
    for (int branch = 0; branch < BRANCHES; branch++) {
        void *stays = take(branch), *ptr = take(branch);
        give_back(ptr);
        assert_invalid(cumr_deallocate(mr, ptr), "double free");
        assert_invalid(cumr_record_stream(mr, ptr, other), "not out");
        assert_invalid(cumr_deallocate(mr, (char *)stays + 256), "not out");
        assert_only(branch, 1);
        give_back(stays);
    }
}

TEST(a_pointer_is_freed_only_through_the_handle_that_it_came_from) {
    cumr_resource *router = policy_handle("router");
    for (int branch = 0; branch < BRANCHES; branch++) {
        void *routed = take(branch), *direct = allocate_on(branches[branch], size, stream);
        void *beside = allocate_as(tags[branch], router, size, stream);
        assert_invalid(cumr_deallocate(mr, direct), "not out");
        assert_invalid(cumr_deallocate(mr, beside), "not out");
        assert_invalid(cumr_deallocate(router, routed), "not out");
        assert_invalid(cumr_deallocate(router, direct), "not out");
        for (int i = 0; i < BRANCHES; i++)
            assert_invalid(cumr_deallocate(branches[i], routed), "not out");
        assert_true(is_charged(branches[branch], 3));
        assert_ok(cumr_deallocate(branches[branch], direct));
        assert_ok(cumr_deallocate(router, beside));
        assert_only(branch, 1);
        give_back(routed);
        assert_blocks(0, 0, 0);
    }
}

TEST(a_free_that_the_driver_fails_stays_charged_until_a_later_try) {
    skip_unless_simulated();
    for (int branch = 0; branch < BRANCHES; branch++) {
        void *ptr = take(branch);
        assert_ok(cumr_sim_fail_call(1));
        assert_int_equal(cumr_deallocate(mr, ptr), CUMR_ERROR_DRIVER);
        assert_only(branch, 1);
        cumr_poll();
        assert_blocks(0, 0, 0);
        assert_invalid(cumr_deallocate(mr, ptr), "not out");
    }
}

TEST(a_branch_that_refuses_leaves_nothing_charged_and_no_other_is_tried) {
    assert_ok(cumr_quota_set_limit(branches[A], NULL, size - 1));
    assert_fails(try_as("a", mr, size), CUMR_ERROR_REFUSED, "quota exceeded");
    assert_fails(try_as("b", mr, (size_t)1 << 60), CUMR_ERROR_OUT_OF_MEMORY, "out of memory");
    assert_blocks(0, 0, 0);
    assert_int_equal(figures_of(mr, NULL).total_count, 0);
}

TEST(a_release_goes_to_the_old_branch_after_the_routes_have_changed) {
    void *a = take(A), *b = take(B), *usual = take(USUAL);
    in_policy("to.a, to.b, to[''] = to.b, nil, to.a router:forget()");
    void *later[] = {take(A), take(A), take(B), take(USUAL)};
    assert_blocks(2, 3, 2);
    give_back(a);
    assert_blocks(1, 3, 2);
    give_back(b);
    assert_blocks(1, 2, 2);
    give_back(usual);
    assert_blocks(1, 2, 1);
    for (size_t i = 0; i < COUNT_OF(later); i++) give_back(later[i]);
    assert_blocks(0, 0, 0);
}

TEST(an_override_that_comes_or_goes_after_the_allocation_sees_the_release_or_not) {
    static const char *const levels[] = {"router", "to.b", "counters.b.upstream",
                                         "counters.b.upstream.upstream"};
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        char code[256];
        void *first = take(B), *second = take(B);
        snprintf(code, sizeof code,
                 "level = %s local base = level.deallocate\n"
                 "function level:deallocate(...) note('freed') return base(self, ...) end",
                 levels[i]);
        in_policy(code);
        void *third = take(B), *fourth = take(B);
        give_back(first);
        give_back(third);
        assert_notes("freed; freed");
        assert_blocks(0, 2, 0);
        in_policy("level.deallocate = nil");
        give_back(second);
        give_back(fourth);
        assert_notes("");
        assert_blocks(0, 0, 0);
    }
}

TEST(pointers_are_freed_and_known_routes_served_after_the_policy_is_closed) {
    void *a = take(A), *b = take(B), *usual = take(USUAL);
    policy_close();
    give_back(b);
    assert_blocks(1, 0, 1);
    void *later = take(A);
    assert_blocks(2, 0, 1);
    assert_fails(try_as("new", mr, size), CUMR_ERROR_STATE_CLOSED, "closed");
    give_back(a);
    give_back(usual);
    give_back(later);
    assert_blocks(0, 0, 0);
}

TEST(a_graphs_block_stays_charged_to_its_branch_until_the_graph_is_gone) {
    for (int branch = 0; branch < BRANCHES; branch++) {
        cumr_graph *graph;
        assert_ok(cumr_stream_begin_capture(streams[0], &graph));
        for (int i = 0; i < 3; i++) {
            void *ptr = take(branch);
            queue_fill(ptr, size, 'g', stream);
            give_back(ptr);
        }
        assert_ok(cumr_graph_end_capture(graph));
        assert_int_equal(usage_of(branches[branch], NULL).used_bytes, size);
        assert_int_equal(usage_of(mr, NULL).used_bytes, size);
        void *bystander = take(branch);
        queue_fill(bystander, size, 'b', stream);
        assert_ok(cumr_graph_launch(graph, stream));
        assert_true(is_filled(bystander, size, 'b', stream));
        give_back(bystander);
        cumr_graph_release(graph);
        assert_ok(cumr_device_sync(0));
        assert_soon((cumr_poll(), usage_of(mr, NULL).used_bytes == 0));
        assert_blocks(0, 0, 0);
    }
}

typedef enum { ANY, CACHED, UNCACHED } need;
#define ROW(test, need)                                                                            \
    { #test, test, need }

static const struct {
    const char *name;
    CMUnitTestFunction function;
    need need;
} rows[] = {
    ROW(each_release_refunds_the_branch_that_it_came_by_under_any_tag, ANY),
    ROW(another_thread_frees_to_the_right_branch, ANY),
    ROW(a_release_on_another_stream_is_ordered_there, CACHED),
    ROW(a_recorded_stream_holds_the_memory_back, CACHED),
    ROW(recording_a_stream_changes_no_charge, ANY),
    ROW(an_aligned_pointer_is_charged_to_its_branch_with_its_padding, ANY),
    ROW(a_part_keeps_the_pointer_that_it_lies_in_and_its_charge, ANY),
    ROW(from_handle_refuses_a_pointer_that_is_out_and_it_can_still_be_freed, ANY),
    ROW(a_double_free_is_refused_and_refunds_nothing, ANY),
    ROW(a_pointer_is_freed_only_through_the_handle_that_it_came_from, ANY),
    ROW(a_free_that_the_driver_fails_stays_charged_until_a_later_try, UNCACHED),
    ROW(a_branch_that_refuses_leaves_nothing_charged_and_no_other_is_tried, ANY),
    ROW(a_release_goes_to_the_old_branch_after_the_routes_have_changed, ANY),
    ROW(an_override_that_comes_or_goes_after_the_allocation_sees_the_release_or_not, ANY),
    ROW(pointers_are_freed_and_known_routes_served_after_the_policy_is_closed, ANY),
    ROW(a_graphs_block_stays_charged_to_its_branch_until_the_graph_is_gone, CACHED),
};

static const struct {
    const char *name;
    const shape *shape;
} shapes[] = {{"a cache each", &own_caches},
              {"one cache", &one_cache},
              {"Traces over one cache", &traces},
              {"virtual memory", &virtual_memory},
              {"pools", &pools},
              {"Routers as targets", &routers_above},
              {"Routers as sources", &routers_beneath}};

int main(void) {
    enum { FORMS = 4, MOST = COUNT_OF(rows) * COUNT_OF(shapes) * FORMS };
    static struct CMUnitTest tests[MOST];
    static variant variants[MOST];
    static char names[MOST][192];
    size_t count = 0;
    for (size_t i = 0; i < MOST; i++) {
        size_t row = i / FORMS / COUNT_OF(shapes), kind = i / FORMS % COUNT_OF(shapes);
        variant next = {shapes[kind].shape, i & 1, i & 2 ? 4 * MIB : 1000};
        if (rows[row].need == (next.shape->is_cached ? UNCACHED : CACHED)) continue;
        variants[count] = next;
        snprintf(names[count], sizeof *names, "%s (%s, %zu bytes%s)", rows[row].name,
                 shapes[kind].name, next.size, next.has_top ? ", under adaptors" : "");
        tests[count] = (struct CMUnitTest){names[count], rows[row].function, setup, teardown,
                                           &variants[count]};
        count++;
    }
    return run_tests_or_one(tests, count, NULL);
}
