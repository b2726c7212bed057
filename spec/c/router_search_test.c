/* The functions that search down a stack, when there is a Router in it. */
#include "c/routers.h"

#include <stdio.h>
#include <string.h>

static cumr_resource *mr;

/* Each of the tags a and b gets what make gives, and so does the upstream. */
static void open_with(void **state, const char *make) {
    char text[1024];
    snprintf(text, sizeof text,
             "cache = new_cache() local function make(name) return %s end\n"
             "usual, to = make('usual'), { a = make('a'), b = make('b') }\n"
             "router = by_tag(usual, to)\n"
             "return %s",
             make, (const char *)*state);
    mr = routed_open(text);
}

static void *ptrs[3];

static void take_each(size_t usual, size_t a, size_t b) {
    ptrs[0] = allocate(mr, usual);
    ptrs[1] = allocate_as("a", mr, a, NULL);
    ptrs[2] = allocate_as("b", mr, b, NULL);
}

static void give_all_back(void) {
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) assert_ok(cumr_deallocate(mr, ptrs[i]));
    assert_ok(cumr_device_sync(0));
}

TEST(a_trim_reaches_each_source_even_after_its_route_is_forgotten) {
    open_with(state, "name == 'b' and Base:new(0, { release_threshold = '1GiB' }) or new_cache()");
    take_each(256 * MIB, 256 * MIB, 256 * MIB);
    give_all_back();
    in_policy("router:forget() collectgarbage()");
    assert_ok(cumr_resource_trim(mr, 128 * MIB));
    assert_in_range(policy_number("usual:usage().reserved_bytes"), 65 * MIB, 128 * MIB);
    assert_in_range(policy_number("to.a:usage().reserved_bytes"), 65 * MIB, 128 * MIB);
    assert_ok(cumr_resource_trim(mr, 0));
    assert_int_equal(source_usage(mr).reserved_bytes, 0);
    assert_int_equal(policy_number("to.b.attributes.reserved_mem_current"), 0);
}

TEST(a_trim_runs_each_override_once_and_goes_on_after_one_that_fails) {
    open_with(state, "Stats:new(cache)");
    take_each(1, 1, 1);
    give_all_back();
    in_policy("function cache:trim(keep) note('cache', keep) end");
    assert_ok(cumr_resource_trim(mr, 5));
    assert_notes("cache 5");
    in_policy("function usual:trim() error('stuck') end");
    assert_fails(cumr_resource_trim(mr, 6), CUMR_ERROR_SCRIPT, "stuck");
    assert_notes("cache 6");
}

TEST(sleep_and_wake_take_in_all_virtual_memory) {
    size_t bytes;
    open_with(state, "name == 'usual' and cache or Stats:new(cumr.VirtualMemoryResource:new(0))");
    take_each(2 * MIB, 2 * MIB, 4 * MIB);
    for (int i = 0; i < 3; i++) queue_fill(ptrs[i], 2 * MIB, (unsigned char)('0' + i), NULL);
    assert_ok(cumr_virtual_sleep(mr, &(cumr_sleep_options){sizeof(cumr_sleep_options), .tag = "b"},
                                 &bytes));
    assert_int_equal(bytes, 4 * MIB);
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_ok(cumr_virtual_sleep(mr, NULL, &bytes));
    assert_int_equal(bytes, 6 * MIB);
    assert_ok(cumr_virtual_wake(mr, NULL, &bytes));
    assert_int_equal(bytes, 6 * MIB);
    for (int i = 0; i < 3; i++)
        assert_true(is_filled(ptrs[i], 2 * MIB, (unsigned char)('0' + i), NULL));
    give_all_back();
}

TEST(the_usage_of_caches_is_added_up) {
    open_with(state, "new_cache()");
    assert_ok(try_as("a", mr, 200 * MIB));
    take_each(1, 20, 300);
    cumr_cache_usage all = source_usage(mr), sum = {0};
    for (int i = 0; i < 3; i++) {
        cumr_cache_usage one =
            source_usage(policy_handle((const char *[]){"usual", "to.a", "to.b"}[i]));
        sum.reserved_bytes += one.reserved_bytes;
        if (one.largest_free_block > sum.largest_free_block)
            sum.largest_free_block = one.largest_free_block;
    }
    assert_int_equal(all.live_bytes, 321);
    assert_int_equal(all.reserved_bytes, sum.reserved_bytes);
    assert_int_equal(all.largest_free_block, sum.largest_free_block);
    give_all_back();
}

TEST(a_cache_that_several_routes_lead_to_counts_once_and_takes_a_limit) {
    open_with(state, "Stats:new(cache)");
    take_each(1, 20, 300);
    assert_int_equal(source_usage(mr).live_bytes, 321);
    give_all_back();
    assert_ok(cumr_cache_set_limit(mr, 64 * MIB));
    assert_fails(try_as("b", mr, 65 * MIB), CUMR_ERROR_OUT_OF_MEMORY, "limit");
}

TEST(the_usage_of_quotas_is_added_up_and_the_most_that_is_available_is_given) {
    open_with(state, "Quota:new(cache, { limit = ({ usual = 100, a = 5000, b = 1000 })[name] })");
    take_each(1, 20, 300);
    cumr_quota_usage usage = usage_of(mr, NULL);
    assert_int_equal(usage.used_bytes, 321);
    assert_int_equal(usage.limit, 6100);
    assert_int_equal(usage.available_bytes, 4980);
    assert_int_equal(usage_of(mr, "b").used_bytes, 300);
    in_policy("to.b:set_limit(nil)");
    usage = usage_of(mr, NULL);
    assert_int_equal(usage.limit, CUMR_NO_LIMIT);
    assert_int_equal(usage.available_bytes, CUMR_NO_LIMIT);
    give_all_back();
}

typedef struct {
    size_t rows, bytes;
} tally;

static void add_row_of_a(void *user, const cumr_stats_figures *figures) {
    tally *self = user;
    if (!figures->tag || strcmp(figures->tag, "a") != 0) return;
    self->rows++;
    self->bytes += figures->total_bytes;
}

static void add_live(void *user, const cumr_live_allocation *allocation) {
    tally *self = user;
    self->rows++;
    self->bytes += allocation->size;
}

TEST(statistics_are_added_up_and_so_are_their_peaks) {
    tally tagged = {0}, live = {0};
    open_with(state, "Stats:new(cache, { track_live = true })");
    assert_ok(try_as("a", mr, 4000));
    in_policy("to.a, to.b = to.b, to.a router:forget()");
    assert_ok(try_as("a", mr, 5000));
    take_each(1, 20, 300);
    cumr_stats_figures figures = figures_of(mr, NULL);
    assert_int_equal(figures.current_bytes, 321);
    assert_int_equal(figures.current_count, 3);
    assert_int_equal(figures.total_count, 5);
    assert_int_equal(figures.peak_bytes, 9001);
    assert_int_equal(figures_of(mr, "a").total_bytes, 9020);
    assert_ok(cumr_stats_visit(mr, add_row_of_a, &tagged));
    assert_int_equal(tagged.rows, 1);
    assert_int_equal(tagged.bytes, 9020);
    assert_ok(cumr_stats_visit_live(mr, add_live, &live));
    assert_int_equal(live.rows, 3);
    assert_int_equal(live.bytes, 321);
    assert_ok(cumr_stats_reset_peaks(mr));
    assert_int_equal(figures_of(mr, NULL).peak_bytes, 321);
    give_all_back();
}

TEST(a_block_counts_once_where_a_target_stands_on_the_upstreams_stats_and_quota) {
    open_with(state, "Stats:new(Quota:new(cache))");
    in_policy("to.a = Stats:new(Quota:new(usual))");
    take_each(1, 20, 300);
    size_t counted = figures_of(mr, NULL).current_bytes, used = usage_of(mr, NULL).used_bytes;
    give_all_back();
    assert_int_equal(counted, 321);
    assert_int_equal(used, 321);
}

TEST(a_flush_writes_out_every_trace) {
    char make[512];
    snprintf(make, sizeof make, "cumr.Trace:new(cache, { path = '%s-' .. name })",
             write_file("trace", ""));
    open_with(state, make);
    take_each(111, 222, 333);
    assert_ok(cumr_trace_flush(mr));
    for (int i = 0; i < 3; i++) {
        char path[512], text[512] = "";
        snprintf(path, sizeof path, "%s-%s", write_file("trace", ""),
                 (const char *[]){"usual", "a", "b"}[i]);
        FILE *file = fopen(path, "r");
        assert_non_null(file);
        assert_true(fread(text, 1, sizeof text - 1, file) > 0);
        fclose(file);
        assert_contains(text, ((const char *[]){",111,", ",222,", ",333,"}[i]));
    }
    give_all_back();
}

static void ignore_event(void *user, const cumr_trace_event *event) {
    (void)user, (void)event;
}

TEST(a_call_for_one_resource_fails_once_there_are_several) {
    static const char several[] = "there are 3 resources";
    open_with(state, "cumr.Trace:new(cumr.Faults:new(Quota:new(new_cache())))");
    assert_ok(cumr_quota_set_limit(mr, NULL, MIB));
    take_each(1, 1, 1);
    assert_invalid(cumr_quota_set_limit(mr, NULL, 1), several);
    assert_invalid(cumr_quota_set_share(mr, NULL, 0.5), several);
    assert_invalid(cumr_cache_set_limit(mr, 64 * MIB), several);
    assert_invalid(cumr_cache_set_share(mr, 0.5), several);
    assert_invalid(cumr_faults_configure(mr, NULL), several);
    assert_invalid(cumr_trace_visit(mr, ignore_event, NULL), several);
    assert_invalid(cumr_trace_dump(mr, write_file("dump", "")), several);
    assert_int_equal(policy_number("usual.upstream.upstream:usage().limit"), MIB);
    give_all_back();
}

TEST(a_search_for_what_no_route_leads_to_fails) {
    cumr_quota_usage usage = {.struct_size = sizeof usage};
    open_with(state, "new_cache()");
    take_each(1, 1, 1);
    assert_invalid(cumr_quota_get_usage(mr, NULL, &usage), "no Quota");
    assert_invalid(cumr_trace_flush(mr), "no Trace");
    give_all_back();
}

TEST(a_quota_above_the_router_takes_the_hosts_limit_for_all_routes) {
    open_with(state, "Quota:new(new_cache())");
    take_each(1, 20, 300);
    assert_ok(cumr_quota_set_limit(mr, NULL, 400));
    for (int i = 0; i < 3; i++) {
        const char *tag = (const char *[]){NULL, "a", "b"}[i];
        assert_ok(try_as(tag, mr, 79));
        assert_fails(try_as(tag, mr, 80), CUMR_ERROR_REFUSED, "total limit of 400");
    }
    give_all_back();
}

#define EACH_TOP(test)                                                                             \
    ROUTED_WITH(test, "at the top", "router"),                                                     \
        ROUTED_WITH(test, "under an adaptor", "cumr.Adaptor:new(router)"),                         \
        ROUTED_WITH(test, "behind a Router", "by_tag(usual, { a = router, b = router })")

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_TOP(a_trim_reaches_each_source_even_after_its_route_is_forgotten),
        EACH_TOP(a_trim_runs_each_override_once_and_goes_on_after_one_that_fails),
        EACH_TOP(sleep_and_wake_take_in_all_virtual_memory),
        EACH_TOP(the_usage_of_caches_is_added_up),
        EACH_TOP(a_cache_that_several_routes_lead_to_counts_once_and_takes_a_limit),
        EACH_TOP(the_usage_of_quotas_is_added_up_and_the_most_that_is_available_is_given),
        EACH_TOP(statistics_are_added_up_and_so_are_their_peaks),
        EACH_TOP(a_block_counts_once_where_a_target_stands_on_the_upstreams_stats_and_quota),
        EACH_TOP(a_flush_writes_out_every_trace),
        EACH_TOP(a_call_for_one_resource_fails_once_there_are_several),
        EACH_TOP(a_search_for_what_no_route_leads_to_fails),
        ROUTED_WITH(a_quota_above_the_router_takes_the_hosts_limit_for_all_routes, "a Quota",
                    "Quota:new(router)"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
