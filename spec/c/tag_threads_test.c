/* The tags of threads and of streams, from C. */
#include "c/adaptors.h"
#include "c/process.h"

#include <pthread.h>
#include <stdio.h>

static cumr_resource *mr;
static CUstream stream;

static int setup(void **state) {
    stream = host_stream_create();
    mr = stack_on("SQ", source_cache(0));
    return script_setup(state);
}

static int teardown(void **state) {
    cumr_stream_set_tag(0, NULL, NULL);
    cumr_resource_release(mr);
    host_stream_destroy(stream);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    return tagged_teardown(state);
}

static const char *shown(const char *tag) {
    return tag ? tag : "(none)";
}

static const char *tag_of_stream(CUstream handle) {
    const char *tag;
    assert_ok(cumr_stream_get_tag(0, handle, &tag));
    return shown(tag);
}

static const char *tag_given_on(CUstream handle) {
    cumr_buffer *buffer = source_buffer(mr, KIB, handle);
    const char *tag = cumr_buffer_tag(buffer);
    assert_ok(cumr_buffer_release(buffer));
    return shown(tag);
}

TEST(a_tag_is_copied_and_null_or_empty_text_removes_it) {
    char name[] = "tenant/model";
    assert_ok(cumr_tag_set(name));
    name[0] = 'X';
    assert_string_equal(cumr_tag_get(), "tenant/model");
    assert_ok(cumr_tag_set(""));
    assert_null(cumr_tag_get());
}

TEST(a_bad_tag_is_refused_and_the_old_one_stays) {
    char longest[257] = "";
    assert_ok(cumr_tag_set(memset(longest, 'x', 255)));
    assert_ok(cumr_tag_set("old"));
    assert_invalid(cumr_tag_set(memset(longest, 'x', 256)), "longer than 255");
    assert_invalid(cumr_tag_set("/a"), "empty part");
    assert_invalid(cumr_tag_set("a/"), "empty part");
    assert_invalid(cumr_tag_set("a//b"), "empty part");
    assert_invalid(cumr_tag_set("a\nb"), "control characters");
    assert_invalid(cumr_stream_set_tag(0, stream, "a/"), "empty part");
    assert_invalid(cumr_stream_set_tag(99, stream, "a"), "99");
    assert_string_equal(cumr_tag_get(), "old");
}

TEST(a_process_has_room_for_65535_tags_and_the_last_is_counted_as_any) {
    char name[16];
    for (int i = 1; i <= UINT16_MAX; i++) {
        snprintf(name, sizeof name, "%d", i);
        assert_ok(cumr_tag_set(name));
    }
    assert_invalid(cumr_tag_set("one more"), "no room");
    mr = stack_on("SQ", source_cache(0));
    void *first = allocate(mr, KIB), *second = allocate(mr, KIB);
    assert_charged(mr, "65535", 2 * KIB);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, second));
    assert_charged(mr, "65535", 0);
    cumr_resource_release(mr);
}

static cumr_status allocate_on_stream(void *ptr) {
    return cumr_allocate(mr, KIB, stream, ptr);
}

TEST(a_thread_with_no_tag_uses_its_streams_and_the_allocation_keeps_it) {
    void *first, *second;
    assert_ok(cumr_stream_set_tag(0, stream, "model/backward"));
    assert_ok(cumr_tag_set("model/forward"));
    void *own = allocate_on(mr, 2 * KIB, stream);
    assert_ok(on_fresh_thread(allocate_on_stream, &first));
    assert_ok(on_fresh_thread(allocate_on_stream, &second));
    assert_ok(cumr_stream_set_tag(0, stream, "other"));
    assert_charged(mr, "model/forward", 2 * KIB);
    assert_charged(mr, "model/backward", 2 * KIB);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, second));
    assert_charged(mr, "model/backward", 0);
    assert_ok(deallocate_elsewhere(mr, own));
    assert_charged(mr, "model", 0);
}

TEST(every_kind_of_stream_has_a_tag_of_its_own) {
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    const CUstream handles[] = {NULL, CU_STREAM_PER_THREAD, stream, cumr_stream_handle(own)};
    for (size_t tagged = 0; tagged < COUNT_OF(handles); tagged++) {
        assert_ok(cumr_stream_set_tag(0, handles[tagged], "mine"));
        for (size_t i = 0; i < COUNT_OF(handles); i++) {
            assert_string_equal(tag_of_stream(handles[i]), i == tagged ? "mine" : "(none)");
            assert_string_equal(tag_given_on(handles[i]), tag_of_stream(handles[i]));
        }
        assert_string_equal(tag_of_stream(CU_STREAM_LEGACY), tag_of_stream(NULL));
        assert_ok(cumr_stream_set_tag(0, handles[tagged], NULL));
    }
    cumr_stream_release(own);
}

static cumr_status read_per_thread_tag(void *tag) {
    return cumr_stream_get_tag(0, CU_STREAM_PER_THREAD, tag);
}

TEST(the_tag_of_a_per_thread_stream_is_that_threads_alone) {
    const char *tag;
    assert_ok(cumr_stream_set_tag(0, CU_STREAM_PER_THREAD, "mine"));
    assert_ok(on_fresh_thread(read_per_thread_tag, &tag));
    assert_ok(cumr_stream_set_tag(0, CU_STREAM_PER_THREAD, NULL));
    assert_null(tag);
}

TEST(each_device_has_its_own_default_streams_tag) {
    const char *tag;
    skip_unless_simulated();
    configure_simulator(0, 2);
    assert_ok(cumr_stream_set_tag(0, NULL, "first"));
    assert_ok(cumr_stream_get_tag(1, NULL, &tag));
    assert_null(tag);
}

/* The driver reuses a handle only sometimes. */
TEST(a_stream_that_inherits_a_handle_does_not_inherit_its_tag) {
    size_t reuses = 0;
    for (int i = 0; i < 16; i++) {
        CUstream old = stream;
        assert_ok(cumr_stream_set_tag(0, stream, "old"));
        assert_string_equal(tag_given_on(stream), "old");
        host_stream_destroy(stream);
        stream = host_stream_create();
        reuses += stream == old;
        assert_string_equal(tag_given_on(stream), "(none)");
    }
    if (!reuses) skip();
}

TEST(a_streams_tag_is_used_and_changed_without_ruining_its_capture) {
    assert_ok(cumr_stream_set_tag(0, stream, "before"));
    capture_begin(stream);
    assert_string_equal(tag_given_on(stream), "before");
    assert_ok(cumr_stream_set_tag(0, stream, "during"));
    assert_string_equal(tag_given_on(stream), "during");
    assert_true(capture_end());
    assert_string_equal(tag_given_on(stream), "during");
    assert_ok(cumr_stream_set_tag(0, stream, NULL));
}

TEST(an_override_sees_the_tag_of_the_hosts_thread_or_stream) {
    cumr_resource *front = policy_open("local mr = cumr.Stats:new(Base:new(0))\n"
                                       "function mr:allocate(size, stream)\n"
                                       "  note(cumr.get_tag(), stream.tag, cumr.get_tag(stream))\n"
                                       "  return cumr.Stats.allocate(self, size, stream)\n"
                                       "end\n"
                                       "return mr");
    assert_ok(cumr_stream_set_tag(0, stream, "stream"));
    assert_ok(cumr_deallocate(front, allocate_on(front, 1, stream)));
    assert_ok(cumr_deallocate(front, allocate_as("thread", front, 2, stream)));
    assert_notes("nil stream stream; thread stream thread");
    assert_int_equal(figures_of(front, "stream").total_bytes, 1);
    assert_int_equal(figures_of(front, "thread").total_bytes, 2);
}

enum { NAMERS = 4, NAMES = 300 };
static const char *interned[NAMERS][NAMES];

static void *name_all(void *names) {
    char name[32];
    for (int i = 0; i < NAMES; i++) {
        snprintf(name, sizeof name, "race/%d/%d", i / 10, i);
        EXPECT_OK(cumr_tag_set(name));
        EXPECT_OK(cumr_stream_set_tag(0, stream, i % 2 ? name : NULL));
        EXPECT(strcmp(cumr_tag_get(), name) == 0);
        ((const char **)names)[i] = cumr_tag_get();
    }
    return NULL;
}

TEST(threads_that_name_a_new_tag_at_once_get_the_same_one) {
    pthread_t threads[NAMERS];
    for (int i = 0; i < NAMERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, name_all, interned[i]), 0);
    for (int i = 0; i < NAMES; i++) tag_given_on(stream);
    for (int i = 0; i < NAMERS; i++) pthread_join(threads[i], NULL);
    for (int i = 1; i < NAMERS; i++)
        assert_memory_equal(interned[i], interned[0], sizeof *interned);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TAGGED(a_tag_is_copied_and_null_or_empty_text_removes_it),
        FIXTURE(a_bad_tag_is_refused_and_the_old_one_stays),
        ISOLATED(a_process_has_room_for_65535_tags_and_the_last_is_counted_as_any),
        FIXTURE(a_thread_with_no_tag_uses_its_streams_and_the_allocation_keeps_it),
        FIXTURE(every_kind_of_stream_has_a_tag_of_its_own),
        FIXTURE(the_tag_of_a_per_thread_stream_is_that_threads_alone),
        FIXTURE(a_stream_that_inherits_a_handle_does_not_inherit_its_tag),
        FIXTURE(a_streams_tag_is_used_and_changed_without_ruining_its_capture),
        FIXTURE(an_override_sees_the_tag_of_the_hosts_thread_or_stream),
        FIXTURE(threads_that_name_a_new_tag_at_once_get_the_same_one),
        FIXTURE(each_device_has_its_own_default_streams_tag),
    };
    return run_tests_or_one(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}
