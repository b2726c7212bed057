/* Resources that a host writes as a table of functions. */
#include "c/check.h"

#include <stdlib.h>

typedef struct {
    int count;
    void *ptr;
    size_t size;
    CUstream stream;
    CUcontext context;
} call_log;

/* Hands out malloc memory, skewed off its alignment on request, and fails on request. */
typedef struct {
    call_log allocate, deallocate;
    int destroys, deallocates_before_destroy;
    bool has_device, gives_null;
    size_t skew;
    cumr_status allocate_status;
    const char *explanation;
    int failing_deallocates;
} host_state;

static host_state host;

static void record(call_log *log, void *ptr, size_t size, CUstream stream) {
    *log = (call_log){log->count + 1, ptr, size, stream, NULL};
    if (host.has_device) cumr_driver.context_get_current(&log->context);
}

static cumr_status allocate(void *user, size_t size, CUstream stream, void **ptr) {
    host_state *self = user;
    if (self->explanation) return cumr_set_error(self->allocate_status, "%s", self->explanation);
    if (self->allocate_status != CUMR_OK || self->gives_null) return self->allocate_status;
    if (posix_memalign(ptr, 4096, size + self->skew) != 0) return CUMR_ERROR_OUT_OF_MEMORY;
    *ptr = (char *)*ptr + self->skew;
    record(&self->allocate, *ptr, size, stream);
    return CUMR_OK;
}

static cumr_status deallocate(void *user, void *ptr, size_t size, CUstream stream) {
    host_state *self = user;
    record(&self->deallocate, ptr, size, stream);
    if (self->failing_deallocates-- > 0) return cumr_set_error(CUMR_ERROR_DRIVER, "still busy");
    free((char *)ptr - self->skew);
    return CUMR_OK;
}

static void destroy(void *user) {
    host_state *self = user;
    self->destroys++;
    self->deallocates_before_destroy = self->deallocate.count;
}

static const cumr_resource_functions functions = {sizeof functions, allocate, deallocate, destroy};

static cumr_resource *create(int device, unsigned access) {
    cumr_resource *mr;
    host = (host_state){.has_device = device != CUMR_NO_DEVICE};
    assert_ok(cumr_resource_create(&functions, &host, device, access, &mr));
    return mr;
}

static cumr_resource *create_on_host(void) {
    return create(CUMR_NO_DEVICE, CUMR_HOST_ACCESSIBLE);
}

static void *take(cumr_resource *mr, size_t size, CUstream stream) {
    void *ptr;
    assert_ok(cumr_allocate(mr, size, stream, &ptr));
    return ptr;
}

TEST(the_host_sees_each_request_once_and_is_destroyed_last) {
    cumr_resource *mr = create_on_host();
    assert_null(take(mr, 0, NULL));
    assert_ok(cumr_buffer_release(source_buffer(mr, 0, NULL)));
    void *ptr = take(mr, 100, NULL);
    assert_int_equal(host.allocate.count, 1);
    assert_ptr_equal(host.allocate.ptr, ptr);
    cumr_resource_release(mr);
    assert_int_equal(host.destroys, 0);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ptr_equal(host.deallocate.ptr, ptr);
    assert_int_equal(host.deallocate.size, 100);
    assert_int_equal(host.destroys, 1);
    assert_int_equal(host.deallocates_before_destroy, 1);
}

TEST(a_resource_and_its_adaptor_have_the_device_and_access_that_the_host_gave) {
    for (unsigned access = 1; access <= 3; access++) {
        int device = access == CUMR_HOST_ACCESSIBLE ? CUMR_NO_DEVICE : 0;
        cumr_resource *stack[2] = {create(device, access)};
        assert_ok(cumr_adaptor_create(stack[0], &stack[1]));
        for (size_t i = 0; i < COUNT_OF(stack); i++) {
            assert_int_equal(cumr_resource_device(stack[i]), device);
            assert_int_equal(cumr_resource_is_device_accessible(stack[i]), access & 1);
            assert_int_equal(cumr_resource_is_host_accessible(stack[i]), access >> 1);
            assert_ok(cumr_resource_trim(stack[i], 0));
            cumr_resource_release(stack[i]);
        }
    }
}

TEST(a_bad_table_is_refused_and_nothing_is_destroyed) {
    const struct {
        cumr_resource_functions table;
        int device;
        unsigned access;
        const char *cause;
    } cases[] = {{{0, allocate, deallocate, destroy}, 0, 1, "struct_size"},
                 {{sizeof functions, NULL, deallocate, destroy}, 0, 1, "allocate is NULL"},
                 {{sizeof functions, allocate, NULL, destroy}, 0, 1, "deallocate is NULL"},
                 {functions, 0, 0, "access"},
                 {functions, 0, 5, "access"},
                 {functions, 99, 1, "does not exist"},
                 {functions, -2, 1, "does not exist"}};
    cumr_resource *mr;
    host = (host_state){0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        mr = (void *)state;
        assert_invalid(
            cumr_resource_create(&cases[i].table, &host, cases[i].device, cases[i].access, &mr),
            cases[i].cause);
        assert_null(mr);
    }
    assert_invalid(cumr_resource_create(NULL, &host, 0, 1, &mr), "functions is NULL");
    assert_invalid(cumr_resource_create(&functions, &host, 0, 1, NULL), "mr is NULL");
    assert_int_equal(host.destroys, 0);
}

TEST(the_table_is_copied_as_far_as_its_size_says) {
    cumr_resource_functions table = functions;
    cumr_resource *mr;
    host = (host_state){0};
    table.struct_size = offsetof(cumr_resource_functions, destroy);
    assert_ok(cumr_resource_create(&table, &host, CUMR_NO_DEVICE, CUMR_HOST_ACCESSIBLE, &mr));
    table.allocate = NULL;
    assert_ok(cumr_deallocate(mr, take(mr, 1, NULL)));
    cumr_resource_release(mr);
    assert_int_equal(host.destroys, 0);
}

TEST(a_failure_to_allocate_always_has_words_of_its_own) {
    cumr_resource *mr = create_on_host();
    void *ptr;
    host.gives_null = true;
    assert_fails(cumr_allocate(mr, 1, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "gave NULL");
    host.allocate_status = CUMR_ERROR_REFUSED;
    assert_fails(cumr_allocate(mr, 1, NULL, &ptr), CUMR_ERROR_REFUSED, "allocate failed: refused");
    host.allocate_status = (cumr_status)-1;
    assert_fails(cumr_allocate(mr, 1, NULL, &ptr), CUMR_ERROR_DRIVER, "allocate failed");
    host.allocate_status = CUMR_ERROR_OUT_OF_MEMORY;
    host.explanation = "the arena is full";
    assert_fails(cumr_allocate(mr, 1, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "the arena is full");
    cumr_resource_release(mr);
    assert_int_equal(host.deallocate.count, 0);
}

TEST(device_memory_that_is_not_aligned_is_given_back_and_refused) {
    cumr_resource *mr = create(0, CUMR_DEVICE_ACCESSIBLE);
    void *ptr;
    host.skew = 128;
    assert_invalid(cumr_allocate(mr, 1, NULL, &ptr), "not aligned");
    assert_int_equal(host.deallocate.count, 1);
    cumr_resource_release(mr);
}

TEST(host_memory_is_aligned_on_request_and_goes_back_whole) {
    cumr_resource *mr = create_on_host();
    host.skew = 1;
    for (size_t alignment = 1; alignment <= 4096; alignment *= 2) {
        void *ptr;
        assert_ok(cumr_allocate_aligned(mr, 100, alignment, NULL, &ptr));
        uintptr_t start = (uintptr_t)host.allocate.ptr;
        assert_int_equal((uintptr_t)ptr % alignment, 0);
        assert_in_range((uintptr_t)ptr, start, start + host.allocate.size - 100);
        assert_in_range(host.allocate.size, 100, 100 + alignment);
        assert_ok(cumr_deallocate(mr, ptr));
        assert_ptr_equal(host.deallocate.ptr, start);
        assert_int_equal(host.deallocate.size, host.allocate.size);
    }
    cumr_resource_release(mr);
}

TEST(a_failed_deallocate_releases_the_pointer_and_is_tried_again_at_the_end) {
    cumr_resource *mr = create_on_host();
    void *ptr = take(mr, 1, NULL);
    host.failing_deallocates = 1;
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_DRIVER, "still busy");
    assert_invalid(cumr_deallocate(mr, ptr), "not out");
    assert_int_equal(host.deallocate.count, 1);
    cumr_resource_release(mr);
    assert_int_equal(host.deallocates_before_destroy, 2);
}

TEST(a_second_failure_is_reported_and_stays_counted) {
    cumr_resource *mr = create_on_host();
    cumr_buffer *buffer = source_buffer(mr, 1, NULL);
    host.failing_deallocates = 2;
    cumr_resource_release(mr);
    assert_fails(cumr_buffer_release(buffer), CUMR_ERROR_DRIVER, "still busy");
    free(host.deallocate.ptr);
    assert_int_equal(last_report_status(), CUMR_ERROR_DRIVER);
    assert_reported("still busy");
    assert_leaked(CUMR_LIVE_ALLOCATIONS, 1);
    assert_int_equal(host.deallocates_before_destroy, 2);
}

TEST(a_failed_deallocate_keeps_its_words_when_it_also_ends_the_resource) {
    cumr_resource *mr = create_on_host();
    void *ptr = take(mr, 1, NULL);
    host.failing_deallocates = 1;
    cumr_resource_release(mr);
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_DRIVER, "still busy");
}

static cumr_status refuse_as_invalid(void *user, void *ptr, size_t size, CUstream stream) {
    return deallocate(user, ptr, size, stream) == CUMR_OK ? CUMR_OK : CUMR_ERROR_INVALID_ARGUMENT;
}

TEST(a_release_that_ran_never_says_invalid_argument) {
    const cumr_resource_functions table = {sizeof table, allocate, refuse_as_invalid, NULL};
    cumr_resource *mr;
    host = (host_state){.failing_deallocates = 1};
    assert_ok(cumr_resource_create(&table, &host, CUMR_NO_DEVICE, CUMR_HOST_ACCESSIBLE, &mr));
    cumr_status status = cumr_deallocate(mr, take(mr, 1, NULL));
    cumr_resource_release(mr);
    assert_int_not_equal(status, CUMR_OK);
    assert_int_not_equal(status, CUMR_ERROR_INVALID_ARGUMENT);
}

TEST(the_second_try_does_not_get_a_stream_that_the_host_has_destroyed) {
    cumr_resource *mr = create(0, CUMR_HOST_ACCESSIBLE);
    CUstream stream = host_stream_create();
    host.failing_deallocates = 1;
    assert_fails(cumr_deallocate(mr, take(mr, 1, stream)), CUMR_ERROR_DRIVER, "still busy");
    host_stream_destroy(stream);
    cumr_resource_release(mr);
    assert_int_equal(host.deallocate.count, 2);
    assert_ptr_not_equal(host.deallocate.stream, stream);
}

TEST(the_functions_run_with_the_devices_context_current) {
    cumr_resource *mr = create(0, CUMR_HOST_ACCESSIBLE);
    CUstream stream = host_stream_create();
    CUcontext context = context_push();
    context_pop();
    assert_ok(cumr_deallocate(mr, take(mr, 1, stream)));
    assert_ptr_equal(host.allocate.context, context);
    assert_ptr_equal(host.deallocate.context, context);
    host_stream_destroy(stream);
    cumr_resource_release(mr);
}

TEST(a_release_is_on_the_stream_given_else_the_one_set_else_the_allocations) {
    cumr_resource *mr = create(0, CUMR_HOST_ACCESSIBLE), *adaptor;
    CUstream first = host_stream_create(), set = host_stream_create(), given = host_stream_create();
    assert_ok(cumr_adaptor_create(mr, &adaptor));
    cumr_resource *asked = *state ? adaptor : mr;
    assert_ok(cumr_deallocate(asked, take(asked, 1, first)));
    assert_ptr_equal(host.allocate.stream, first);
    assert_ptr_equal(host.deallocate.stream, first);
    assert_ok(cumr_deallocate_on(asked, take(asked, 1, first), given));
    assert_ptr_equal(host.deallocate.stream, given);
    const CUstream expected[] = {first, set, given};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        cumr_buffer *buffer = source_buffer(asked, 1, first);
        if (i > 0) assert_ok(cumr_buffer_set_deallocation_stream(buffer, set));
        assert_ok(i < 2 ? cumr_buffer_release(buffer) : cumr_buffer_release_on(buffer, given));
        assert_ptr_equal(host.deallocate.stream, expected[i]);
    }
    for (size_t i = 0; i < COUNT_OF(expected); i++) host_stream_destroy(expected[i]);
    cumr_resource_release(adaptor);
    cumr_resource_release(mr);
}

static cumr_status release_buffer(void *buffer) {
    return cumr_buffer_release(buffer);
}

TEST(another_thread_releases_on_the_legacy_stream_in_place_of_the_per_thread_one) {
    cumr_resource *mr = create(0, CUMR_HOST_ACCESSIBLE);
    assert_ok(release_buffer(source_buffer(mr, 1, CU_STREAM_PER_THREAD)));
    assert_ptr_equal(host.allocate.stream, CU_STREAM_PER_THREAD);
    assert_ptr_equal(host.deallocate.stream, CU_STREAM_PER_THREAD);
    assert_ok(on_fresh_thread(release_buffer, source_buffer(mr, 1, CU_STREAM_PER_THREAD)));
    assert_ptr_equal(host.deallocate.stream, CU_STREAM_LEGACY);
    cumr_resource_release(mr);
}

TEST(a_release_during_a_capture_reaches_the_host_after_it) {
    cumr_resource *mr = create(0, CUMR_HOST_ACCESSIBLE);
    CUstream stream = host_stream_create();
    void *ptr = take(mr, 1, stream);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
    assert_true(capture_end());
    assert_int_equal(host.deallocate.count + host.destroys, 0);
    cumr_poll();
    assert_int_equal(host.deallocates_before_destroy, 1);
    host_stream_destroy(stream);
}

TEST(a_block_whose_release_failed_can_be_wrapped_again_up_to_its_size) {
    cumr_resource *mr = create_on_host();
    cumr_buffer *buffer;
    void *ptr = take(mr, 100, NULL);
    host.failing_deallocates = 1;
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_DRIVER, "still busy");
    assert_invalid(cumr_buffer_from_handle(ptr, 101, mr, NULL, NULL, &buffer), "100 bytes");
    assert_ok(cumr_buffer_from_handle(ptr, 50, mr, NULL, NULL, &buffer));
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_buffer_release(buffer));
    assert_int_equal(host.deallocate.count, 2);
    assert_int_equal(host.deallocate.size, 100);
    cumr_resource_release(mr);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED(the_host_sees_each_request_once_and_is_destroyed_last),
        CHECKED(a_resource_and_its_adaptor_have_the_device_and_access_that_the_host_gave),
        CHECKED(a_bad_table_is_refused_and_nothing_is_destroyed),
        CHECKED(the_table_is_copied_as_far_as_its_size_says),
        CHECKED(a_failure_to_allocate_always_has_words_of_its_own),
        CHECKED(device_memory_that_is_not_aligned_is_given_back_and_refused),
        CHECKED(host_memory_is_aligned_on_request_and_goes_back_whole),
        CHECKED(a_failed_deallocate_releases_the_pointer_and_is_tried_again_at_the_end),
        CHECKED(a_second_failure_is_reported_and_stays_counted),
        CHECKED(a_failed_deallocate_keeps_its_words_when_it_also_ends_the_resource),
        CHECKED(a_release_that_ran_never_says_invalid_argument),
        CHECKED(the_second_try_does_not_get_a_stream_that_the_host_has_destroyed),
        CHECKED(the_functions_run_with_the_devices_context_current),
        CHECKED(another_thread_releases_on_the_legacy_stream_in_place_of_the_per_thread_one),
        CHECKED(a_release_during_a_capture_reaches_the_host_after_it),
        CHECKED(a_block_whose_release_failed_can_be_wrapped_again_up_to_its_size),
        CHECKED_WITH(a_release_is_on_the_stream_given_else_the_one_set_else_the_allocations,
                     "alone", false),
        CHECKED_WITH(a_release_is_on_the_stream_given_else_the_one_set_else_the_allocations,
                     "adapted", true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
