/* A host that is compiled with --default-stream per-thread, for which NULL is that stream. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1

#include "c/check.h"

#include <cumr/plugin.h>

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cumr_resource *cache;
static void *second;

static cumr_status allocate_second(void *size) {
    return cumr_allocate(cache, (size_t)size, NULL, &second);
}

static cumr_status allocate_second_from_plugin(void *unused) {
    (void)unused;
    second = cumr_plugin_alloc(4 * KIB, 0, NULL);
    return CUMR_OK;
}

TEST(a_block_with_work_queued_does_not_go_to_another_threads_stream) {
    void *first;
    cache = source_cache(0);
    context_push();
    assert_ok(cumr_allocate(cache, 4 * KIB, NULL, &first));
    late_read_begin(first, 4 * KIB, CU_STREAM_PER_THREAD);
    assert_ok(cumr_deallocate_on(cache, first, NULL));
    assert_ok(on_fresh_thread(allocate_second, (void *)(4 * KIB)));
    assert_ptr_not_equal(first, second);
    late_read_end();
    context_pop();
    assert_ok(cumr_deallocate(cache, second));
    cumr_resource_release(cache);
}

TEST(nor_does_one_of_the_plugin_also_through_a_function_pointer) {
    void *(*allocate)(size_t, int, cumr_cuda_stream) = cumr_plugin_alloc;
    context_push();
    void *first = allocate(4 * KIB, 0, NULL);
    late_read_begin(first, 4 * KIB, CU_STREAM_PER_THREAD);
    cumr_plugin_free(first, 4 * KIB, 0, NULL);
    assert_ok(on_fresh_thread(allocate_second_from_plugin, NULL));
    assert_ptr_not_equal(first, second);
    late_read_end();
    context_pop();
    cumr_plugin_free(second, 4 * KIB, 0, NULL);
    cumr_plugin_close();
}

TEST(the_legacy_stream_can_still_be_named) {
    const char *tag;
    assert_ok(cumr_stream_set_tag(0, NULL, "mine"));
    assert_ok(cumr_stream_get_tag(0, CU_STREAM_LEGACY, &tag));
    assert_null(tag);
    assert_ok(cumr_stream_get_tag(0, CU_STREAM_PER_THREAD, &tag));
    assert_string_equal(tag, "mine");
    assert_ok(cumr_stream_set_tag(0, NULL, NULL));
}

static cumr_status note_allocation(void *seen, size_t size, cumr_cuda_stream stream, void **ptr) {
    *(CUstream *)seen = stream;
    *ptr = malloc(size);
    return CUMR_OK;
}

static cumr_status note_release(void *seen, void *ptr, size_t size, cumr_cuda_stream stream) {
    (void)size;
    *(CUstream *)seen = stream;
    free(ptr);
    return CUMR_OK;
}

TEST(the_hosts_own_resource_is_never_given_null_for_the_legacy_stream) {
    const cumr_resource_functions functions = {sizeof functions, note_allocation, note_release,
                                               NULL};
    CUstream seen = NULL;
    cumr_resource *mr;
    void *ptr;
    assert_ok(cumr_resource_create(&functions, &seen, 0, CUMR_HOST_ACCESSIBLE, &mr));
#pragma push_macro("cumr_allocate")
#undef cumr_allocate
    assert_ok(cumr_allocate(mr, 1, NULL, &ptr)); /* as another file, or a script, would */
#pragma pop_macro("cumr_allocate")
    assert_ptr_equal(seen, CU_STREAM_LEGACY);
    assert_ok(cumr_deallocate_on(mr, ptr, NULL));
    assert_ptr_equal(seen, CU_STREAM_PER_THREAD);
    cumr_resource_release(mr);
}

static int count_variants(const char *text) {
    int count = 0;
    for (const char *at = text; (at = strstr(at, "\nCUMR_API ")); at++) {
        const char *stream = strstr(at, "cumr_cuda_stream stream"), *name = strchr(at, '(');
        if (!stream || stream > strchr(at, ';')) continue;
        const char *end = name;
        while (name[-1] != ' ' && name[-1] != '*') name--;
        char line[160];
        snprintf(line, sizeof line, "#define %.*s %.*s_ptsz\n", (int)(end - name), name,
                 (int)(end - name), name);
        assert_contains(text, line);
        count++;
    }
    return count;
}

TEST(every_function_that_takes_a_stream_has_its_variant) {
    static char text[1 << 16];
    int count = 0;
    DIR *folder = opendir(SOURCE_DIR "/src/include/cumr");
    assert_non_null(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        snprintf(text, sizeof text, SOURCE_DIR "/src/include/cumr/%s", entry->d_name);
        FILE *file = fopen(text, "r");
        assert_non_null(file);
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
        count += count_variants(text);
    }
    closedir(folder);
    assert_true(count > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED(a_block_with_work_queued_does_not_go_to_another_threads_stream),
        CHECKED(nor_does_one_of_the_plugin_also_through_a_function_pointer),
        CHECKED(the_legacy_stream_can_still_be_named),
        CHECKED(the_hosts_own_resource_is_never_given_null_for_the_legacy_stream),
        CHECKED(every_function_that_takes_a_stream_has_its_variant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
