/* Errors, reports and sizes. None of it needs a device. */
#include "c/check.h"
#include "core/base/values.h"

#include <link.h>
#include <string.h>

TEST(the_library_has_the_headers_version) {
    assert_string_equal(cumr_version(), CUMR_VERSION);
}

static int add_thread_locals(struct dl_phdr_info *library, size_t size, void *bytes) {
    (void)size;
    for (int i = 0; strstr(library->dlpi_name, "libcumr.so") && i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)bytes += library->dlpi_phdr[i].p_memsz;
    return 0;
}

TEST(the_library_leaves_static_thread_local_space_to_the_others_that_a_host_loads) {
    size_t bytes = 0;
    dl_iterate_phdr(add_thread_locals, &bytes);
    assert_in_range(bytes, 1, 128);
}

TEST(each_status_has_a_fixed_number_and_name) {
    const char *names[] = {
        "ok",     "out_of_memory", "refused", "invalid_argument", "not_supported", "driver",
        "script", "state_closed",  "io",      "unknown"};
    for (cumr_status status = 0; status < COUNT_OF(names); status++)
        assert_string_equal(cumr_status_name(status), names[status]);
}

TEST(an_error_can_be_built_on_the_last) {
    assert_fails(cumr_set_error(CUMR_ERROR_REFUSED, "over by %d", 3), CUMR_ERROR_REFUSED, "over");
    cumr_set_error(CUMR_ERROR_SCRIPT, "quota: %s", cumr_last_error());
    assert_string_equal(cumr_last_error(), "quota: over by 3");
}

TEST(a_very_long_error_is_cut_short) {
    cumr_set_error(CUMR_ERROR_REFUSED, "start%100000s", "end");
    assert_contains(cumr_last_error(), "start");
    assert_in_range(strlen(cumr_last_error()), 200, 99999);
}

static cumr_status fail_privately(void *was_empty) {
    *(bool *)was_empty = *cumr_last_error() == '\0';
    cumr_set_error(CUMR_ERROR_REFUSED, "theirs");
    return CUMR_OK;
}

TEST(an_error_that_outgrows_its_room_keeps_its_cause) {
    cumr_set_error(CUMR_ERROR_REFUSED, "the cause");
    for (int i = 0; i < 1000; i++)
        cumr_set_error(CUMR_ERROR_REFUSED, "layer %d: %s", i, cumr_last_error());
    assert_contains(cumr_last_error(), "layer 999: layer 998");
    assert_contains(cumr_last_error(), "layer 0: the cause");
}

TEST(each_thread_has_its_own_last_error) {
    bool was_empty = false;
    cumr_set_error(CUMR_ERROR_REFUSED, "ours");
    assert_ok(on_fresh_thread(fail_privately, &was_empty));
    assert_true(was_empty);
    assert_string_equal(cumr_last_error(), "ours");
}

static void note_status(void *user, cumr_status status, const char *message) {
    if (strcmp(message, "lost 3") == 0) *(cumr_status *)user = status;
    cumr_set_error(CUMR_ERROR_SCRIPT, "from the callback");
}

TEST(a_report_reaches_the_callback_and_leaves_the_last_error_alone) {
    static cumr_status seen;
    cumr_set_report_callback(note_status, &seen);
    cumr_set_error(CUMR_ERROR_REFUSED, "earlier");
    cumr_report(CUMR_ERROR_DRIVER, "lost %d", 3);
    assert_int_equal(seen, CUMR_ERROR_DRIVER);
    assert_string_equal(cumr_last_error(), "earlier");
}

static int report_with_the_default(void) {
    cumr_set_report_callback(note_status, NULL);
    cumr_set_report_callback(NULL, NULL);
    cumr_report(CUMR_ERROR_DRIVER, "lost %d", 4);
    return 0;
}

TEST(without_a_callback_a_report_is_printed) {
    char output[256];
    assert_int_equal(run_self("report", output, sizeof output), 0);
    assert_string_equal(output, "cumr: lost 4\n");
}

TEST(an_unknown_kind_has_a_live_count_of_zero) {
    assert_int_equal(cumr_live_count((cumr_live_kind)1000), 0);
    assert_int_equal(cumr_live_count((cumr_live_kind)-1), 0);
}

TEST(a_size_is_read_exactly) {
    const struct {
        const char *text;
        size_t size;
    } cases[] = {{"0", 0},
                 {"4096", 4096},
                 {"7 B", 7},
                 {"1K", 1024},
                 {"1kib", 1024},
                 {"1KB", 1000},
                 {"1kb", 1000},
                 {"512MiB", 512 * MIB},
                 {"1.5 GB", 1500000000},
                 {"1.5 GiB", 1536 * MIB},
                 {".5M", MIB / 2},
                 {" 2 TiB\r\n", 2 * MIB * MIB},
                 {"0.001KB", 1},
                 {"9223372036854775807", PTRDIFF_MAX}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t size = 1;
        assert_ok(cumr_parse_size(cases[i].text, &size));
        assert_int_equal(size, cases[i].size);
    }
}

TEST(a_size_is_written_as_people_read_it) {
    assert_string_equal(cumr_format_size(1).text, "1 byte");
    assert_string_equal(cumr_format_size(1023).text, "1023 bytes");
    assert_string_equal(cumr_format_size(1024).text, "1.00 KiB");
    assert_string_equal(cumr_format_size(1536 * MIB).text, "1.50 GiB");
    assert_string_equal(cumr_format_size(SIZE_MAX).text, "16.00 EiB");
}

TEST(a_bad_size_is_refused_with_its_cause) {
    const struct {
        const char *text, *cause;
    } cases[] = {{"", "not a size"},
                 {"MiB", "not a size"},
                 {".", "not a size"},
                 {"nan", "not a size"},
                 {"-1", "negative"},
                 {"1.5", "whole number"},
                 {"0.1 B", "whole number"},
                 {"1 parsec", "unknown unit"},
                 {"1e3", "unknown unit"},
                 {"0x10", "unknown unit"},
                 {"1.2.3", "unknown unit"},
                 {"1 MiB more", "unknown unit"},
                 {"9223372036854775808", "too large"},
                 {"99999999999999999999 PiB", "too large"},
                 {"340282366920938463463374607431768211457", "too many digits"},
                 {NULL, "text is NULL"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t size = 1;
        assert_fails(cumr_parse_size(cases[i].text, &size), CUMR_ERROR_INVALID_ARGUMENT,
                     cases[i].cause);
        assert_int_equal(size, 0);
    }
    assert_fails(cumr_parse_size("1", NULL), CUMR_ERROR_INVALID_ARGUMENT, "size is NULL");
}

int main(int count, char **arguments) {
    (void)arguments;
    if (count > 1) return report_with_the_default();
    const struct CMUnitTest tests[] = {
        CHECKED(the_library_has_the_headers_version),
        CHECKED(the_library_leaves_static_thread_local_space_to_the_others_that_a_host_loads),
        CHECKED(each_status_has_a_fixed_number_and_name),
        CHECKED(an_error_can_be_built_on_the_last),
        CHECKED(a_very_long_error_is_cut_short),
        CHECKED(an_error_that_outgrows_its_room_keeps_its_cause),
        CHECKED(each_thread_has_its_own_last_error),
        CHECKED(a_report_reaches_the_callback_and_leaves_the_last_error_alone),
        CHECKED(without_a_callback_a_report_is_printed),
        CHECKED(an_unknown_kind_has_a_live_count_of_zero),
        CHECKED(a_size_is_read_exactly),
        CHECKED(a_size_is_written_as_people_read_it),
        CHECKED(a_bad_size_is_refused_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
