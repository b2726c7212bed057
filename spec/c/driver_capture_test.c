/* What a stream capture allows and what ruins it, the same on the driver and on the simulator.
 * raw.stream captures, in global mode. */
#include "c/check.h"

static CUstreamCaptureStatus status_of(CUstream stream) {
    CUstreamCaptureStatus status;
    assert_driver(cumr_driver.stream_is_capturing(stream, &status));
    return status;
}

static void fill_on(CUstream stream) {
    assert_driver(cumr_driver.fill_8(raw.block, 7, RAW_BLOCK_SIZE, stream));
}

/* The calls that are tried beside a capture. None names the capturing stream, unless it says so. */

static CUmemoryPool spare_pool;
static CUdeviceptr spare_block;

static CUresult create_pool(void) {
    CUmemoryPool pool;
    CUresult result = cumr_driver.pool_create(&pool, &raw_pool_properties);
    if (result == CUDA_SUCCESS) spare_pool = pool;
    return result;
}

static CUresult destroy_pool(void) {
    CUresult result = cumr_driver.pool_destroy(raw.pool);
    if (result == CUDA_SUCCESS) raw.pool = NULL;
    return result;
}

static CUresult get_attribute(void) {
    cuuint64_t value;
    return cumr_driver.pool_get_attribute(raw.pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &value);
}

static CUresult set_attribute(void) {
    cuuint64_t value = 0;
    return cumr_driver.pool_set_attribute(raw.pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &value);
}

static CUresult trim(void) {
    return cumr_driver.pool_trim(raw.pool, 0);
}

static CUresult allocate(void) {
    CUdeviceptr ptr;
    CUresult result = cumr_driver.pool_allocate(&ptr, 64, raw.pool, raw.other);
    if (result == CUDA_SUCCESS) spare_block = ptr;
    return result;
}

static CUresult release(void) {
    CUresult result = cumr_driver.pool_free(raw.block, raw.other);
    if (result == CUDA_SUCCESS) raw.block = 0;
    return result;
}

static CUresult sync_stream(void) {
    return cumr_driver.stream_synchronize(raw.other);
}

static CUresult query_stream(void) {
    return cumr_driver.stream_query(raw.other);
}

static CUresult query_event(void) {
    return cumr_driver.event_query(raw.event);
}

static CUresult sync_event(void) {
    return cumr_driver.event_synchronize(raw.event);
}

static CUresult create_and_destroy_stream(void) {
    CUstream stream;
    CUresult result = cumr_driver.stream_create(&stream, CU_STREAM_NON_BLOCKING);
    return result == CUDA_SUCCESS ? cumr_driver.stream_destroy(stream) : result;
}

static CUresult create_and_destroy_event(void) {
    CUevent event;
    CUresult result = cumr_driver.event_create(&event, CU_EVENT_DISABLE_TIMING);
    return result == CUDA_SUCCESS ? cumr_driver.event_destroy(event) : result;
}

static CUresult get_memory_info(void) {
    size_t free_bytes, total_bytes;
    return cumr_driver.memory_get_info(&free_bytes, &total_bytes);
}

static CUresult get_others_id(void) {
    unsigned long long id;
    return cumr_driver.stream_get_id(raw.other, &id);
}

static CUresult locate_pointer(void) {
    int ordinal;
    return cumr_driver.pointer_get_attribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                             raw.block);
}

static CUresult get_its_context(void) {
    CUcontext context;
    return cumr_driver.stream_get_context(raw.stream, &context);
}

static CUresult get_its_id(void) {
    unsigned long long id;
    return cumr_driver.stream_get_id(raw.stream, &id);
}

static CUresult sync_it(void) {
    return cumr_driver.stream_synchronize(raw.stream);
}

static CUresult record_context_event(void) {
    return cumr_driver.context_record_event(raw.context, raw.event);
}

static CUresult sync_context(void) {
    return cumr_driver.context_synchronize();
}

typedef struct {
    CUresult (*call)(void);
    CUstreamCaptureMode mode; /* of the thread that calls */
    bool is_on_another_thread;
    CUresult result;
} attempt;

static cumr_status make_attempt(void *argument) {
    attempt *self = argument;
    CUcontext popped;
    CUstreamCaptureMode mode = self->mode;
    if (cumr_driver.context_push(raw.context) || cumr_driver.exchange_capture_mode(&mode))
        return CUMR_ERROR_DRIVER;
    self->result = self->call();
    cumr_driver.exchange_capture_mode(&mode);
    cumr_driver.context_pop(&popped);
    return CUMR_OK;
}

static bool capture_survives(attempt *self) {
    assert_driver(cumr_driver.event_record(raw.event, raw.other));
    assert_driver(cumr_driver.context_synchronize());
    capture_begin(raw.stream);
    assert_ok(self->is_on_another_thread ? on_fresh_thread(make_attempt, self)
                                         : make_attempt(self));
    bool survives = capture_end();
    if (spare_pool) assert_driver(cumr_driver.pool_destroy(spare_pool));
    if (spare_block) assert_driver(cumr_driver.pool_free(spare_block, raw.other));
    spare_pool = NULL;
    spare_block = 0;
    return survives;
}

TEST(a_call_fails_and_ruins_the_capture) {
    attempt *self = *state;
    bool survives = capture_survives(self);
    assert_driver_gives(self->result, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_false(survives);
}

TEST(a_call_works_and_the_capture_survives) {
    attempt *self = *state;
    bool survives = capture_survives(self);
    assert_driver(self->result);
    assert_true(survives);
}

TEST(a_stream_reports_its_capture_and_does_not_run_the_work) {
    capture_begin(raw.stream);
    fill_on(raw.stream);
    assert_int_equal(status_of(raw.stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    assert_int_equal(status_of(raw.other), CU_STREAM_CAPTURE_STATUS_NONE);
    assert_true(capture_end());
    assert_int_equal(status_of(raw.stream), CU_STREAM_CAPTURE_STATUS_NONE);
    assert_int_equal(raw_read(raw.block), 0);
}

TEST(a_ruined_capture_says_so_and_takes_no_more_work) {
    capture_begin(raw.stream);
    sync_it();
    assert_int_equal(status_of(raw.stream), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    assert_driver_gives(cumr_driver.fill_8(raw.block, 7, 1, raw.stream),
                        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST(a_thread_starts_in_global_mode) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    assert_driver(cumr_driver.exchange_capture_mode(&mode));
    CUstreamCaptureMode first = mode;
    assert_driver(cumr_driver.exchange_capture_mode(&mode));
    assert_int_equal(first, CU_STREAM_CAPTURE_MODE_GLOBAL);
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
}

TEST(the_capturing_stream_refuses_to_free_an_older_block_and_survives) {
    capture_begin(raw.stream);
    assert_driver_gives(cumr_driver.pool_free(raw.block, raw.stream), CUDA_ERROR_INVALID_VALUE);
    assert_true(capture_end());
}

TEST(mappings_can_be_made_and_removed_during_a_capture) {
    capture_begin(raw.stream);
    raw_unmap(raw_map(2 * MIB), 2 * MIB);
    assert_true(capture_end());
}

TEST(a_stream_that_waits_for_a_captured_event_captures_until_the_end) {
    capture_begin(raw.stream);
    host_stream_wait(raw.other, raw.stream);
    assert_int_equal(status_of(raw.other), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    capture_end();
    assert_int_equal(status_of(raw.other), CU_STREAM_CAPTURE_STATUS_NONE);
}

/* The script's letters: f fills on the capturing stream, and w makes the other wait for it. */
TEST(a_stream_with_no_work_of_its_own_need_not_join_back) {
    capture_begin(raw.stream);
    for (const char *step = *state; *step; step++)
        if (*step == 'f') fill_on(raw.stream);
        else host_stream_wait(raw.other, raw.stream);
    assert_true(capture_end());
}

TEST(a_stream_and_an_event_that_were_in_a_capture_work_after_it) {
    capture_begin(raw.stream);
    assert_driver(cumr_driver.event_record(raw.event, raw.stream));
    assert_driver(cumr_driver.stream_wait_event(raw.other, raw.event, 0));
    assert_true(capture_end());
    hold(raw.stream);
    assert_driver(record_context_event());
    assert_driver(cumr_driver.stream_wait_event(raw.other, raw.event, 0));
    assert_false(stream_is_idle(raw.other));
    assert_true(resume());
}

TEST(a_capture_can_begin_and_end_on_a_held_stream) {
    hold(raw.stream);
    capture_begin(raw.stream);
    assert_true(capture_end());
    assert_false(stream_is_idle(raw.stream));
    assert_true(resume());
}

TEST(a_wait_for_an_event_from_outside_ruins_the_capture) {
    assert_driver(cumr_driver.event_record(raw.event, raw.other));
    capture_begin(raw.stream);
    assert_driver_gives(cumr_driver.stream_wait_event(raw.stream, raw.event, 0),
                        CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    assert_false(capture_end());
}

typedef struct {
    CUstreamCaptureStatus status;
    cuuint64_t id;
    CUgraph graph;
} capture_info;

static capture_info info_of(CUstream stream) {
    capture_info info = {0};
    assert_driver(cumr_driver.stream_get_capture_info(stream, &info.status, &info.id, &info.graph,
                                                      NULL, NULL));
    return info;
}

TEST(the_streams_of_a_capture_share_its_id_and_graph_and_the_next_has_another_id) {
    assert_int_equal(info_of(raw.stream).status, CU_STREAM_CAPTURE_STATUS_NONE);
    capture_begin(raw.stream);
    host_stream_wait(raw.other, raw.stream);
    capture_info first = info_of(raw.stream), joined = info_of(raw.other);
    assert_int_equal(first.status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    assert_int_equal(joined.id, first.id);
    assert_ptr_equal(joined.graph, first.graph);
    CUgraph graph = capture_end_with_graph();
    assert_ptr_equal(graph, first.graph);
    graph_destroy(graph);
    capture_begin(raw.stream);
    assert_int_not_equal(info_of(raw.stream).id, first.id);
    sync_it();
    assert_int_equal(info_of(raw.stream).status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
}

static atomic_int destructions;

static void count_destruction(void *counter) {
    ++*(atomic_int *)counter;
}

static CUuserObject create_user_object(void) {
    CUuserObject object;
    destructions = 0;
    assert_driver(cumr_driver.user_object_create(&object, &destructions, count_destruction, 1,
                                                 CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    return object;
}

static void begin_capture_with_user_object(void) {
    capture_begin(raw.stream);
    assert_driver(cumr_driver.graph_retain_user_object(
        info_of(raw.stream).graph, create_user_object(), 1, CU_GRAPH_USER_OBJECT_MOVE));
}

TEST(a_user_object_ends_with_its_last_reference) {
    assert_driver(cumr_driver.user_object_release(create_user_object(), 1));
    assert_soon(destructions == 1);
}

TEST(a_user_object_given_to_a_capture_ends_with_the_graph) {
    begin_capture_with_user_object();
    CUgraph graph = capture_end_with_graph();
    assert_driver(cumr_driver.context_synchronize());
    assert_int_equal(destructions, 0);
    graph_destroy(graph);
    assert_soon(destructions == 1);
}

TEST(a_user_object_given_to_a_ruined_capture_ends_with_that) {
    begin_capture_with_user_object();
    sync_it();
    assert_false(capture_end());
    assert_soon(destructions == 1);
}

static void begin_blocking_capture(void) {
    host_stream_destroy(raw.stream);
    raw.stream = host_stream_create_with(CU_STREAM_DEFAULT);
    capture_begin(raw.stream);
}

TEST(asking_the_legacy_stream_while_a_blocking_stream_captures_fails_harmlessly) {
    CUstreamCaptureStatus status;
    begin_blocking_capture();
    assert_driver_gives(cumr_driver.stream_is_capturing(CU_STREAM_LEGACY, &status),
                        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    assert_true(capture_end());
}

TEST(using_the_legacy_stream_while_a_blocking_stream_captures_ruins_that) {
    begin_blocking_capture();
    assert_driver_gives(cumr_driver.fill_8(raw.block, 7, 1, CU_STREAM_LEGACY),
                        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    assert_false(capture_end());
}

TEST(the_legacy_stream_can_be_used_while_a_non_blocking_stream_captures) {
    capture_begin(raw.stream);
    assert_int_equal(status_of(CU_STREAM_LEGACY), CU_STREAM_CAPTURE_STATUS_NONE);
    fill_on(CU_STREAM_LEGACY);
    assert_true(capture_end());
}

#define ATTEMPT(test, label, function, thread_mode, elsewhere)                                     \
    RAW_WITH(                                                                                      \
        test, label,                                                                               \
        (&(attempt){function, CU_STREAM_CAPTURE_MODE_##thread_mode, elsewhere, CUDA_SUCCESS}))
#define RUINS(label, function, mode)                                                               \
    ATTEMPT(a_call_fails_and_ruins_the_capture, label ", " #mode, function, mode, false)
#define WORKS(label, function, mode)                                                               \
    ATTEMPT(a_call_works_and_the_capture_survives, label ", " #mode, function, mode, false)
#define UNSAFE(label, function)                                                                    \
    RUINS(label, function, GLOBAL), WORKS(label, function, RELAXED),                               \
        ATTEMPT(a_call_fails_and_ruins_the_capture, label ", another thread", function, GLOBAL,    \
                true)
#define SAFE(label, function) WORKS(label, function, GLOBAL), WORKS(label, function, RELAXED)
#define FORBIDDEN(label, function) RUINS(label, function, GLOBAL), RUINS(label, function, RELAXED)

int main(void) {
    const struct CMUnitTest tests[] = {
        UNSAFE("cuMemPoolCreate", create_pool),
        UNSAFE("cuMemPoolGetAttribute", get_attribute),
        UNSAFE("cuMemPoolSetAttribute", set_attribute),
        UNSAFE("cuMemPoolTrimTo", trim),
        UNSAFE("cuMemAllocFromPoolAsync", allocate),
        UNSAFE("cuMemFreeAsync", release),
        UNSAFE("cuStreamSynchronize", sync_stream),
        UNSAFE("cuStreamQuery", query_stream),
        UNSAFE("cuEventQuery", query_event),
        UNSAFE("cuEventSynchronize", sync_event),
        UNSAFE("cuMemPoolDestroy", destroy_pool),
        SAFE("cuStreamCreate and cuStreamDestroy", create_and_destroy_stream),
        SAFE("cuEventCreate and cuEventDestroy", create_and_destroy_event),
        SAFE("cuMemGetInfo", get_memory_info),
        SAFE("cuPointerGetAttribute", locate_pointer),
        SAFE("cuStreamGetId", get_others_id),
        SAFE("cuStreamGetCtx of the capturing stream", get_its_context),
        FORBIDDEN("cuStreamGetId of the capturing stream", get_its_id),
        FORBIDDEN("cuStreamSynchronize of the capturing stream", sync_it),
        FORBIDDEN("cuCtxRecordEvent", record_context_event),
        FORBIDDEN("cuCtxSynchronize", sync_context),
        RAW_WITH(a_stream_with_no_work_of_its_own_need_not_join_back, "empty capture", "w"),
        RAW_WITH(a_stream_with_no_work_of_its_own_need_not_join_back, "work before", "fw"),
        RAW_WITH(a_stream_with_no_work_of_its_own_need_not_join_back, "work after", "wf"),
        RAW_WITH(a_stream_with_no_work_of_its_own_need_not_join_back, "work around", "fwf"),
        RAW_WITH(a_stream_with_no_work_of_its_own_need_not_join_back, "two waits", "fwfwf"),
        RAW(a_stream_reports_its_capture_and_does_not_run_the_work),
        RAW(a_ruined_capture_says_so_and_takes_no_more_work),
        RAW(a_thread_starts_in_global_mode),
        RAW(the_capturing_stream_refuses_to_free_an_older_block_and_survives),
        RAW(mappings_can_be_made_and_removed_during_a_capture),
        RAW(a_stream_that_waits_for_a_captured_event_captures_until_the_end),
        RAW(a_stream_and_an_event_that_were_in_a_capture_work_after_it),
        RAW(a_capture_can_begin_and_end_on_a_held_stream),
        RAW(a_wait_for_an_event_from_outside_ruins_the_capture),
        RAW(the_streams_of_a_capture_share_its_id_and_graph_and_the_next_has_another_id),
        RAW(a_user_object_ends_with_its_last_reference),
        RAW(a_user_object_given_to_a_capture_ends_with_the_graph),
        RAW(a_user_object_given_to_a_ruined_capture_ends_with_that),
        RAW(asking_the_legacy_stream_while_a_blocking_stream_captures_fails_harmlessly),
        RAW(using_the_legacy_stream_while_a_blocking_stream_captures_ruins_that),
        RAW(the_legacy_stream_can_be_used_while_a_non_blocking_stream_captures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
