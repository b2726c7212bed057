/* The C functions of Quota, Stats and Faults. Their Lua specs have the rest of their behaviour. */
#include "c/adaptors.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define FAULTS(...) (&(cumr_faults_options){sizeof(cumr_faults_options), __VA_ARGS__})

static cumr_resource *mr;

static int setup(void **state) {
    mr = NULL;
    return script_setup(state);
}

static int teardown(void **state) {
    cumr_resource_release(mr);
    return tagged_teardown(state);
}

static cumr_live_allocation seen[4];
static char places[COUNT_OF(seen)][512];

static void keep_allocation(void *count, const cumr_live_allocation *allocation) {
    size_t index = (*(size_t *)count)++;
    assert_true(index < COUNT_OF(seen));
    seen[index] = *allocation;
    snprintf(places[index], sizeof *places, "%s", allocation->where);
}

static size_t list_live(cumr_resource *stats) {
    size_t count = 0;
    assert_ok(cumr_stats_visit_live(stats, keep_allocation, &count));
    return count;
}

TEST(each_function_refuses_a_resource_that_stands_on_none_of_its_kind) {
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    mr = stack_on("A", host_memory());
    assert_invalid(cumr_quota_set_limit(mr, NULL, 1), "(Adaptor) is no Quota");
    assert_invalid(cumr_stats_reset_peaks(mr), "is no Stats");
    assert_invalid(cumr_faults_configure(mr, NULL), "is no Faults");
    assert_invalid(cumr_trace_flush(mr), "is no Trace");
    assert_invalid(cumr_cache_get_usage(mr, &usage), "is no CachingMemoryResource");
}

TEST(bad_arguments_are_refused) {
    cumr_resource *made;
    mr = stack_on("QSF", host_memory());
    assert_invalid(cumr_quota_create(NULL, &made), "upstream");
    assert_invalid(cumr_stats_create(mr, &(cumr_stats_options){0}, &made), "struct_size");
    assert_invalid(cumr_quota_get_usage(mr, NULL, &(cumr_quota_usage){0}), "struct_size");
    assert_invalid(cumr_quota_set_limit(mr, NULL, (size_t)-2), "negative");
    assert_invalid(cumr_quota_set_limit(mr, "a//b", 1), "empty part");
    assert_invalid(cumr_quota_set_share(mr, NULL, NAN), "from 0 to 100%");
    assert_invalid(cumr_quota_set_share(mr, NULL, 0.5), "no device");
    assert_invalid(cumr_stats_visit(mr, NULL, NULL), "visit");
    assert_fails(cumr_stats_visit_live(mr, keep_allocation, NULL), CUMR_ERROR_NOT_SUPPORTED,
                 "track_live");
    assert_invalid(cumr_faults_create(mr, FAULTS(.chance = NAN), &made), "from 0 to 1");
    assert_invalid(cumr_faults_create(mr, FAULTS(.seed = 7), &made), "seed needs a chance");
    assert_invalid(cumr_faults_create(mr, FAULTS(.persist = true), &made), "persist needs nth");
    assert_null(made);
}

TEST(the_nearest_of_a_kind_is_found_through_adaptors_and_a_policy) {
    cumr_resource *front =
        policy_open("local cache = cumr.CachingMemoryResource:new(0)\n"
                    "local inner = cumr.Quota:new(cache, { limit = 2000 })\n"
                    "return cumr.Trace:new(cumr.Quota:new(inner, { limit = 1000 }))");
    mr = stack_on("AS", cumr_resource_retain(front));
    void *ptr = allocate(mr, 100);
    assert_int_equal(usage_of(mr, NULL).available_bytes, 900);
    assert_int_equal(source_usage(mr).live_bytes, 100);
    assert_charged(mr, NULL, 100);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ok(
        cumr_policy_reload(policy, script("return cumr.Quota:new(Base:new(0), { limit = 7 })")));
    assert_int_equal(usage_of(mr, NULL).limit, 7);
}

TEST(an_aligned_request_is_charged_with_its_padding) {
    void *ptr;
    mr = stack_on("QS", source_cache(0));
    assert_ok(cumr_allocate_aligned(mr, 100, 4 * KIB, NULL, &ptr));
    assert_charged(mr, NULL, 100 + 4 * KIB - 1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_charged(mr, NULL, 0);
}

TEST(a_c_caller_gets_a_collection_and_the_quotas_on_exhausted_before_a_refusal) {
    void *ptr;
    cumr_resource *front = policy_open(
        "collectgarbage('stop')\n"
        "local mr = cumr.Quota:new(cumr.CachingMemoryResource:new(0), { limit = 100 })\n"
        "mr:allocate(100)\n"
        "function mr:on_exhausted(size) note(size) end\n"
        "return mr");
    assert_ok(cumr_deallocate(front, allocate(front, 100)));
    assert_fails(cumr_allocate(front, 101, NULL, &ptr), CUMR_ERROR_REFUSED, "asks for 101 bytes");
    assert_notes("101");
}

TEST(the_live_allocations_of_c_name_the_program_that_made_them) {
    mr = stack_on("QL", source_cache(0));
    void *first = allocate(mr, 1), *gone = allocate(mr, 2), *last = allocate_as("t", mr, 3, NULL);
    assert_ok(cumr_deallocate(mr, gone));
    assert_int_equal(list_live(mr), 2);
    assert_true(seen[0].ptr == first && seen[0].size == 1 && !seen[0].tag);
    assert_true(seen[1].ptr == last && seen[1].size == 3);
    assert_string_equal(seen[1].tag, "t");
    assert_ptr_equal(strstr(places[0], "adaptor_functions_test+0x"), places[0]);
    assert_string_not_equal(places[0], places[1]);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, last));
    assert_int_equal(list_live(mr), 0);
}

TEST(one_made_through_an_override_names_the_script_and_then_the_program) {
    cumr_resource *front =
        policy_open("local mr = cumr.Stats:new(Base:new(0), { track_live = true })\n"
                    "function mr:allocate(size, stream)\n"
                    "  return (cumr.Stats.allocate(self, size, stream))\n"
                    "end\n"
                    "return mr");
    void *ptr = allocate(front, 1);
    assert_int_equal(list_live(front), 1);
    assert_contains(places[0], "policy.lua:3, from adaptor_functions_test+0x");
    assert_ok(cumr_deallocate(front, ptr));
}

static void free_it(void *user, const cumr_live_allocation *allocation) {
    (void)user;
    assert_ok(cumr_deallocate(mr, allocation->ptr));
}

TEST(a_visitor_may_use_the_resource) {
    mr = stack_on("QL", host_memory());
    for (int i = 0; i < 3; i++) allocate(mr, 8);
    assert_ok(cumr_stats_visit_live(mr, free_it, NULL));
    assert_charged(mr, NULL, 0);
}

static uint64_t failures_of(cumr_resource *faults, char *last_message) {
    uint64_t failures = 0;
    for (int i = 0; i < 64; i++) {
        void *ptr;
        if (cumr_allocate(faults, 8, NULL, &ptr) != CUMR_OK) {
            failures |= (uint64_t)1 << i;
            snprintf(last_message, CUMR_ERROR_SIZE, "%s", cumr_last_error());
        }
        assert_ok(cumr_deallocate(faults, ptr));
    }
    return failures;
}

TEST(a_chance_of_0_fails_no_candidate_and_one_of_1_fails_all) {
    char message[CUMR_ERROR_SIZE];
    cumr_faults_counts counts = {.struct_size = sizeof counts};
    mr = stack_on("F", host_memory());
    assert_ok(cumr_faults_configure(mr, FAULTS(.min_size = 8, .chance = 0)));
    assert_int_equal(failures_of(mr, message), 0);
    assert_ok(cumr_faults_get_counts(mr, &counts));
    assert_int_equal(counts.candidates, 64);
    assert_ok(cumr_faults_configure(mr, FAULTS(.min_size = 8, .chance = 1)));
    assert_int_equal(failures_of(mr, message), UINT64_MAX);
}

TEST(a_script_can_repeat_the_faults_of_any_seed_that_c_can_give) {
    char message[CUMR_ERROR_SIZE], code[2 * CUMR_ERROR_SIZE];
    mr = stack_on("F", host_memory());
    assert_ok(cumr_faults_configure(
        mr, FAULTS(.chance = 1.0 / 3, .seed = UINT64_MAX - 1, .max_size = SIZE_MAX)));
    uint64_t failures = failures_of(mr, message);
    assert_in_range(__builtin_popcountll(failures), 10, 32);
    snprintf(code, sizeof code, "return cumr.Faults:new(Base:new(0), %s)", strchr(message, '{'));
    assert_int_equal(failures_of(policy_open(code), message), failures);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(each_function_refuses_a_resource_that_stands_on_none_of_its_kind),
        FIXTURE(bad_arguments_are_refused),
        FIXTURE(the_nearest_of_a_kind_is_found_through_adaptors_and_a_policy),
        FIXTURE(an_aligned_request_is_charged_with_its_padding),
        FIXTURE(a_c_caller_gets_a_collection_and_the_quotas_on_exhausted_before_a_refusal),
        FIXTURE(the_live_allocations_of_c_name_the_program_that_made_them),
        FIXTURE(one_made_through_an_override_names_the_script_and_then_the_program),
        FIXTURE(a_visitor_may_use_the_resource),
        FIXTURE(a_chance_of_0_fails_no_candidate_and_one_of_1_fails_all),
        FIXTURE(a_script_can_repeat_the_faults_of_any_seed_that_c_can_give),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
