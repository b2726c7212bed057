/* Sweeps of tags and of the adaptors' own functions. Those that every resource has are in
 * sweep_core_test.c. */
#include "c/adaptors.h"
#include "c/sweep.h"

#include <stdio.h>

static const sweep_variant stacks[] = {
    {"small", KIB, "SQ"}, {"large", 2 * MIB, "QS"}, {"with blocks", KIB, "TLQF"}, {0}};

static cumr_resource *mr;
static CUstream stream;
static char tag[32]; /* new in each play, so that naming it takes memory */

static void before(void) {
    static unsigned plays;
    snprintf(tag, sizeof tag, "play %u/part", plays++);
    stream = host_stream_create();
    mr = stack_on(playing.variant.text ? playing.variant.text : "TLQF", source_cache(8 * MIB));
}

static void after(void) {
    assert_ok(cumr_tag_set(NULL));
    assert_serves(mr);
    assert_charged(mr, NULL, 0);
    cumr_resource_release(mr);
    cumr_poll();
    host_stream_destroy(stream);
}

static void setting_the_threads_tag_is_all_or_nothing(void) {
    assert_ok(cumr_tag_set("old"));
    bool is_set = FAULTED(cumr_tag_set(tag));
    assert_string_equal(cumr_tag_get(), is_set ? tag : "old");
}

static void setting_a_streams_tag_is_all_or_nothing(void) {
    const char *found;
    bool is_set = FAULTED(cumr_stream_set_tag(0, stream, tag));
    bool is_read = FAULTED(cumr_stream_get_tag(0, stream, &found));
    assert_string_equal(found ? found : "", is_set && is_read ? tag : "");
    assert_ok(cumr_stream_set_tag(0, stream, NULL));
}

static cumr_resource *made;

static void assert_made_or_null(bool is_made) {
    if (is_made) assert_serves(made);
    else assert_null(made);
    cumr_resource_release(made);
    made = mr;
}

static void creating_an_adaptor_is_all_or_nothing(void) {
    const cumr_faults_options faults = {sizeof faults, .tag = tag, .chance = 1};
    const cumr_trace_options trace = {sizeof trace, write_file("log", ""),
                                      .dump_path = "/dev/null"};
    made = mr;
    assert_made_or_null(FAULTED(cumr_quota_create(mr, &made)));
    assert_made_or_null(FAULTED(cumr_stats_create(mr, NULL, &made)));
    assert_made_or_null(FAULTED(cumr_faults_create(mr, &faults, &made)));
    assert_made_or_null(FAULTED(cumr_trace_create(mr, &trace, &made)));
}

static void only_what_is_out_is_charged(void) {
    size_t size = playing.variant.number, count = 0;
    void *ptrs[3];
    assert_ok(cumr_tag_set(tag));
    for (size_t i = 0; i < COUNT_OF(ptrs); i++)
        count += FAULTED(cumr_allocate(mr, size, stream, &ptrs[i]));
    FAULTED(cumr_record_stream(mr, ptrs[1], NULL));
    assert_charged(mr, tag, count * size);
    assert_int_equal(figures_of(mr, tag).total_count, count);
    FAULTED(cumr_deallocate(mr, ptrs[0]));
    FAULTED(cumr_deallocate(mr, ptrs[1]));
    FAULTED(cumr_deallocate_on(mr, ptrs[2], NULL));
    cumr_poll();
    assert_charged(mr, tag, 0);
}

static void a_limit_is_set_or_stays_as_it_was(void) {
    cumr_quota_usage usage = {.struct_size = sizeof usage};
    size_t limit = FAULTED(cumr_quota_set_limit(mr, tag, KIB)) ? KIB : CUMR_NO_LIMIT;
    if (FAULTED(cumr_quota_set_share(mr, tag, 0))) limit = 0;
    bool is_read = FAULTED(cumr_quota_get_usage(mr, tag, &usage));
    assert_int_equal(usage.limit, is_read ? limit : 0);
    assert_int_equal(usage_of(mr, tag).limit, limit);
}

static void count_figures(void *count, const cumr_stats_figures *figures) {
    *(size_t *)count += figures->current_count;
}

static void count_allocation(void *count, const cumr_live_allocation *allocation) {
    *(size_t *)count += allocation->size == KIB;
}

static void stats_give_all_their_figures_or_none(void) {
    cumr_stats_figures figures = {.struct_size = sizeof figures};
    size_t rows = 0, live = 0;
    void *ptr = allocate_as(tag, mr, KIB, stream);
    assert_true(FAULTED(cumr_stats_reset_peaks(mr)));
    bool is_read = FAULTED(cumr_stats_get(mr, tag, &figures));
    assert_int_equal(figures.peak_bytes, is_read ? KIB : 0);
    is_read = FAULTED(cumr_stats_visit(mr, count_figures, &rows));
    assert_int_equal(rows, is_read ? 4 : 0);
    is_read = FAULTED(cumr_stats_visit_live(mr, count_allocation, &live));
    assert_int_equal(live, is_read);
    assert_ok(cumr_deallocate(mr, ptr));
}

static void faults_take_new_options_or_keep_the_old(void) {
    const cumr_faults_options options = {sizeof options, .tag = tag, .chance = 1};
    cumr_faults_counts counts = {.struct_size = sizeof counts};
    bool is_configured = FAULTED(cumr_faults_configure(mr, &options));
    assert_serves(mr);
    assert_true(FAULTED(cumr_faults_get_counts(mr, &counts)));
    assert_int_equal(counts.candidates, !is_configured);
}

static void count_event(void *count, const cumr_trace_event *event) {
    *(size_t *)count += event->size == KIB;
}

static void a_trace_gives_all_its_events_or_none(void) {
    size_t events = 0;
    const char *path = write_file("dump", "");
    if (FAULTED(cumr_report_failures(path))) assert_ok(cumr_report_failures(NULL));
    assert_serves(mr);
    assert_true(FAULTED(cumr_trace_flush(mr)));
    bool is_read = FAULTED(cumr_trace_visit(mr, count_event, &events));
    assert_int_equal(events, is_read ? 2 : 0);
    bool is_dumped = FAULTED(cumr_trace_dump(mr, path));
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    assert_int_equal(fgetc(file), is_dumped ? 'T' : EOF);
    fclose(file);
}

static const sweep rows[] = {
    SWEEP(setting_the_threads_tag_is_all_or_nothing, HOST),
    SWEEP(setting_a_streams_tag_is_all_or_nothing, DRIVER | HOST),
    SWEEP(creating_an_adaptor_is_all_or_nothing, HOST),
    SWEEP(only_what_is_out_is_charged, DRIVER | HOST, MAY_LEAK | MAY_RUN_OUT, .over = stacks),
    SWEEP(a_limit_is_set_or_stays_as_it_was, DRIVER | HOST),
    SWEEP(stats_give_all_their_figures_or_none, HOST),
    SWEEP(faults_take_new_options_or_keep_the_old, HOST),
    SWEEP(a_trace_gives_all_its_events_or_none, HOST),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), .before = before, .after = after};
    return sweep_main(&table, argc, argv);
}
