/* DLPack tensors, as a consumer sees them. */
#include "c/script.h"

#include <dlpack/dlpack.h>

enum { SIZE = 4096 };

static cumr_resource *mr;
static cumr_buffer *buffer;
static CUstream producer, consumer;

static int setup(void **state) {
    producer = host_stream_create();
    consumer = host_stream_create();
    mr = source_create(SOURCE_OF(state));
    buffer = source_buffer(mr, SIZE, producer);
    return script_setup(state);
}

static int teardown(void **state) {
    cumr_buffer_release(buffer);
    cumr_resource_release(mr);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    int outcome = script_teardown(state);
    if (producer) host_stream_destroy(producer);
    if (consumer) host_stream_destroy(consumer);
    return outcome;
}

static void release_buffer(void) {
    assert_ok(cumr_buffer_release(buffer));
    buffer = NULL;
}

static DLManagedTensorVersioned *tensor;

static cumr_status make_tensor(cumr_buffer *from, const char *dtype, const int64_t *shape,
                               size_t ndim) {
    const cumr_dlpack_options options = {sizeof options, dtype, shape, ndim};
    return cumr_buffer_to_dlpack(from, &options, producer, &tensor);
}

static cumr_status call_deleter(void *self) {
    ((DLManagedTensorVersioned *)self)->deleter(self);
    return CUMR_OK;
}

TEST(by_default_a_tensor_is_the_buffers_bytes) {
    assert_ok(cumr_buffer_to_dlpack(buffer, NULL, NULL, &tensor));
    const DLTensor *view = &tensor->dl_tensor;
    assert_int_equal(tensor->version.major, DLPACK_MAJOR_VERSION);
    assert_int_equal(tensor->flags, 0);
    assert_ptr_equal((char *)view->data + view->byte_offset, cumr_buffer_ptr(buffer));
    assert_true(view->device.device_type == kDLCUDA && view->device.device_id == 0);
    assert_true(view->dtype.code == kDLUInt && view->dtype.bits == 8 && view->dtype.lanes == 1);
    assert_true(view->ndim == 1 && view->shape[0] == SIZE && view->strides[0] == 1);
    call_deleter(tensor);
}

TEST(a_dtype_gives_the_code_the_bits_and_the_count) {
    static const struct {
        const char *name;
        int code, bits;
    } types[] = {{"bool", kDLBool, 8},
                 {"uint16", kDLUInt, 16},
                 {"uint32", kDLUInt, 32},
                 {"uint64", kDLUInt, 64},
                 {"int8", kDLInt, 8},
                 {"int16", kDLInt, 16},
                 {"int32", kDLInt, 32},
                 {"int64", kDLInt, 64},
                 {"float8_e4m3fn", kDLFloat8_e4m3fn, 8},
                 {"float8_e5m2", kDLFloat8_e5m2, 8},
                 {"bfloat16", kDLBfloat, 16},
                 {"float16", kDLFloat, 16},
                 {"float32", kDLFloat, 32},
                 {"float64", kDLFloat, 64},
                 {"complex64", kDLComplex, 64},
                 {"complex128", kDLComplex, 128}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        assert_ok(make_tensor(buffer, types[i].name, NULL, 0));
        assert_int_equal(tensor->dl_tensor.dtype.code, types[i].code);
        assert_int_equal(tensor->dl_tensor.dtype.bits, types[i].bits);
        assert_int_equal(tensor->dl_tensor.shape[0], SIZE * 8 / types[i].bits);
        call_deleter(tensor);
    }
}

TEST(a_shape_is_copied_and_row_major_and_may_be_a_scalars) {
    int64_t shape[] = {2, 3, 5};
    assert_ok(make_tensor(buffer, "float32", shape, 3));
    shape[0] = 7;
    assert_int_equal(tensor->dl_tensor.ndim, 3);
    assert_memory_equal(tensor->dl_tensor.shape, ((int64_t[]){2, 3, 5}), sizeof shape);
    assert_memory_equal(tensor->dl_tensor.strides, ((int64_t[]){15, 5, 1}), sizeof shape);
    call_deleter(tensor);
    assert_ok(make_tensor(buffer, "float32", shape, 0));
    assert_int_equal(tensor->dl_tensor.ndim, 0);
    assert_non_null(tensor->dl_tensor.data);
    call_deleter(tensor);
}

TEST(a_tensor_without_elements_has_no_data) {
    cumr_buffer *empty;
    assert_ok(make_tensor(buffer, NULL, (int64_t[]){MIB, 0}, 2));
    assert_null(tensor->dl_tensor.data);
    call_deleter(tensor);
    assert_ok(cumr_buffer_slice(buffer, 8, 0, &empty));
    assert_invalid(make_tensor(empty, NULL, (int64_t[]){0}, 0), "more elements than the 0");
    assert_ok(make_tensor(empty, NULL, NULL, 0));
    assert_true(!tensor->dl_tensor.data && tensor->dl_tensor.shape[0] == 0);
    call_deleter(tensor);
    assert_ok(cumr_buffer_release(empty));
}

TEST(what_does_not_fit_is_refused) {
    static const int64_t many[65];
    cumr_buffer *odd;
    assert_invalid(make_tensor(buffer, "float", NULL, 0),
                   "unknown dtype 'float'; the dtypes are bool, ");
    assert_contains(cumr_last_error(), ", complex128");
    assert_invalid(make_tensor(buffer, "int32", (int64_t[]){1025}, 1), "than the 1024");
    assert_invalid(make_tensor(buffer, NULL, (int64_t[]){1LL << 32, 1LL << 32}, 2),
                   "more elements");
    assert_invalid(make_tensor(buffer, NULL, (int64_t[]){-1, -1}, 2), "negative");
    assert_invalid(make_tensor(buffer, NULL, many, COUNT_OF(many)), "the most is 64");
    assert_invalid(make_tensor(buffer, NULL, NULL, 1), "shape is NULL");
    assert_invalid(make_tensor(NULL, NULL, NULL, 0), "buffer is NULL");
    assert_invalid(cumr_buffer_to_dlpack(buffer, NULL, NULL, NULL), "tensor is NULL");
    assert_ok(cumr_buffer_slice(buffer, 2, 7, &odd));
    assert_invalid(make_tensor(odd, "int32", NULL, 0), "address");
    assert_invalid(make_tensor(odd, "int16", NULL, 0), "give a shape");
    assert_null(tensor);
    assert_ok(cumr_buffer_release(odd));
}

TEST(plain_host_memory_is_the_cpus) {
    char bytes[8];
    cumr_buffer *borrowed;
    assert_ok(cumr_buffer_from_handle(bytes, sizeof bytes, NULL, NULL, NULL, &borrowed));
    assert_ok(cumr_buffer_to_dlpack(borrowed, NULL, NULL, &tensor));
    assert_ok(cumr_buffer_release(borrowed));
    assert_int_equal(tensor->dl_tensor.device.device_type, kDLCPU);
    assert_ptr_equal(tensor->dl_tensor.data, bytes);
    call_deleter(tensor);
}

TEST(memory_that_the_device_may_only_read_is_flagged) {
    const cumr_virtual_memory_options options = {sizeof options, .self_access = CUMR_ACCESS_READ};
    cumr_resource *readable;
    assert_ok(cumr_virtual_memory_resource_create(0, &options, &readable));
    cumr_buffer *constant = source_buffer(readable, SIZE, producer);
    assert_ok(make_tensor(constant, NULL, NULL, 0));
    assert_int_equal(tensor->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
    call_deleter(tensor);
    assert_ok(cumr_buffer_release(constant));
    cumr_resource_release(readable);
}

TEST(the_consumers_stream_waits_for_the_buffers_and_the_host_does_not) {
    hold(producer);
    assert_ok(cumr_buffer_to_dlpack(buffer, NULL, consumer, &tensor));
    assert_false(stream_is_idle(consumer));
    assert_true(resume());
    call_deleter(tensor);
}

/* The consumer queues its work after everything that cumr was told of, and its stream may be gone
 * before the deleter runs. */
static void assert_release_waits_for(CUstream *used) {
    void *ptr = cumr_buffer_ptr(buffer);
    late_read_prepare(ptr, SIZE, producer);
    assert_ok(cumr_buffer_to_dlpack(buffer, NULL, *used, &tensor));
    release_buffer();
    late_read_queue(*used);
    host_stream_destroy(*used);
    *used = NULL;
    resume_soon();
    assert_ok(on_fresh_thread(call_deleter, tensor));
    void *next = allocate(mr, SIZE);
    queue_fill(next, SIZE, 'n', NULL);
    late_read_end();
    assert_ok(cumr_deallocate(mr, next));
}

TEST(the_release_waits_for_the_consumers_work) {
    assert_release_waits_for(&consumer);
}

TEST(the_release_waits_for_the_consumers_work_on_the_buffers_own_stream) {
    assert_release_waits_for(&producer);
}

TEST(in_a_capture_a_tensor_cannot_change_streams) {
    capture_begin(producer);
    assert_invalid(cumr_buffer_to_dlpack(buffer, NULL, consumer, &tensor), "capturing");
    assert_ok(cumr_buffer_to_dlpack(buffer, NULL, producer, &tensor));
    call_deleter(tensor);
    assert_true(capture_end());
    capture_begin(consumer);
    assert_invalid(cumr_buffer_to_dlpack(buffer, NULL, consumer, &tensor), "capturing");
    assert_true(capture_end());
}

TEST(the_deleter_leaves_the_last_error_alone_and_reports_its_own) {
    cumr_resource *raising = policy_open("local mr = Base:new(0)\n"
                                         "function mr:deallocate() error('no, thanks') end\n"
                                         "return mr");
    cumr_buffer *doomed = source_buffer(raising, SIZE, producer);
    assert_ok(make_tensor(doomed, NULL, NULL, 0));
    assert_ok(cumr_buffer_release(doomed));
    cumr_set_error(CUMR_ERROR_REFUSED, "earlier");
    call_deleter(tensor);
    assert_string_equal(cumr_last_error(), "earlier");
    assert_reported("no, thanks");
}

static lua_State *take_tensor_from_lua(void) {
    lua_State *L = host_open();
    assert_runs(L, "local buffer <close> = recording(Base, 'freed'):new(0, {}):allocate(64)\n"
                   "buffer:fill(7)\n"
                   "return buffer:to_dlpack { dtype = 'float16', shape = { 4, 8 } }:detach()");
    tensor = (void *)(uintptr_t)lua_tointeger(L, -1);
    assert_runs(L, "collectgarbage(); collectgarbage()");
    assert_notes("");
    return L;
}

TEST(a_scripts_tensor_has_its_options_and_its_deleter_reaches_the_override) {
    take_tensor_from_lua();
    const DLTensor *view = &tensor->dl_tensor;
    assert_true(view->dtype.code == kDLFloat && view->dtype.bits == 16);
    assert_true(view->ndim == 2 && view->shape[0] == 4 && view->shape[1] == 8);
    call_deleter(tensor);
    assert_notes("freed 64");
}

TEST(a_deleter_on_another_thread_leaves_the_override_to_the_states_own) {
    lua_State *L = take_tensor_from_lua();
    assert_ok(on_fresh_thread(call_deleter, tensor));
    assert_notes("");
    cumr_lua_poll(L);
    assert_notes("freed 64");
}

TEST(a_scripts_tensor_outlives_lua) {
    take_tensor_from_lua();
    host_close();
    assert_true(is_filled(tensor->dl_tensor.data, 64, 7, NULL));
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    assert_ok(on_fresh_thread(call_deleter, tensor));
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_notes("");
}

TEST(a_tensor_that_nobody_took_ends_with_lua) {
    assert_runs(host_open(), "tensor = recording(Base, 'freed'):new(0):allocate(64):to_dlpack()");
    host_close();
    assert_notes("freed 64");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(by_default_a_tensor_is_the_buffers_bytes),
        FIXTURE(a_dtype_gives_the_code_the_bits_and_the_count),
        FIXTURE(a_shape_is_copied_and_row_major_and_may_be_a_scalars),
        FIXTURE(a_tensor_without_elements_has_no_data),
        FIXTURE(what_does_not_fit_is_refused),
        FIXTURE(plain_host_memory_is_the_cpus),
        FIXTURE(memory_that_the_device_may_only_read_is_flagged),
        FIXTURE(the_consumers_stream_waits_for_the_buffers_and_the_host_does_not),
        FIXTURE_WITH_EACH_SOURCE(the_release_waits_for_the_consumers_work),
        FIXTURE_WITH_EACH_SOURCE(
            the_release_waits_for_the_consumers_work_on_the_buffers_own_stream),
        FIXTURE_WITH_EACH_SOURCE(in_a_capture_a_tensor_cannot_change_streams),
        FIXTURE(the_deleter_leaves_the_last_error_alone_and_reports_its_own),
        FIXTURE(a_scripts_tensor_has_its_options_and_its_deleter_reaches_the_override),
        FIXTURE(a_deleter_on_another_thread_leaves_the_override_to_the_states_own),
        FIXTURE(a_scripts_tensor_outlives_lua),
        FIXTURE(a_tensor_that_nobody_took_ends_with_lua),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
