/* Where sleeping contents go: pinned memory, ordinary memory and files, and hosts that are full. */
#include "c/process.h"
#include "core/sleep/host_room.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (22 * MIB) /* two pieces of different sizes, in virtual memory */

static cumr_resource *mr;
static cumr_buffer *buffer;
static uint32_t *words;
static char folder[64];

static void configure(cumr_host_copies_options options) {
    options.struct_size = sizeof options;
    assert_ok(cumr_host_copies_configure(&options));
}

static void assert_usage(size_t pinned, size_t ordinary, size_t in_files) {
    cumr_host_copies_usage usage = {.struct_size = sizeof usage};
    assert_ok(cumr_host_copies_get_usage(&usage));
    assert_int_equal(usage.pinned_bytes, pinned);
    assert_int_equal(usage.ordinary_bytes, ordinary);
    assert_int_equal(usage.file_bytes, in_files);
}

static void assert_whole(void) {
    uint32_t *found = malloc(SIZE);
    assert_ok(cumr_buffer_read(buffer, 0, found, SIZE, NULL));
    bool is_same = memcmp(found, words, SIZE) == 0;
    free(found);
    assert_true(is_same);
}

static void wake_whole(void) {
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_whole();
}

static int setup(void **state) {
    check_setup(state);
    words = malloc(SIZE);
    for (uint32_t i = 0; i < SIZE / sizeof *words; i++) words[i] = i;
    assert_ok(cumr_let_sleep("model", NULL));
    assert_ok(cumr_tag_set("model"));
    mr = SOURCE_OF(state) == SOURCE_CACHE ? source_cache(256 * MIB) : source_create(SOURCE_VMM);
    buffer = source_buffer(mr, SIZE, NULL);
    assert_ok(cumr_buffer_write(buffer, 0, words, SIZE, NULL));
    snprintf(folder, sizeof folder, "/var/tmp/cumr-spec-XXXXXX");
    assert_non_null(mkdtemp(folder));
    return 0;
}

static void run_in_folder(const char *script) {
    char command[1024];
    snprintf(command, sizeof command, "cd %s && %s", folder, script);
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

static int teardown(void **state) {
    cumr_system_root = "";
    free(words);
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    assert_usage(0, 0, 0);
    assert_ok(cumr_host_copies_configure(NULL));
    run_in_folder("rm -r \"$PWD\"");
    return check_teardown(state);
}

TEST(pinned_memory_is_kept_for_the_next_sleep_unless_the_policy_says_otherwise) {
    for (int round = 0; round < 2; round++) {
        assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
        wake_whole();
        assert_usage(SIZE, 0, 0);
    }
    configure((cumr_host_copies_options){.free_at_wake = true});
    assert_usage(0, 0, 0);
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_usage(SIZE, 0, 0);
    wake_whole();
    assert_usage(0, 0, 0);
}

TEST(what_passes_the_bound_goes_to_ordinary_memory) {
    configure((cumr_host_copies_options){.pinned_limit = 16 * MIB});
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_usage(16 * MIB, SIZE - 16 * MIB, 0);
    wake_whole();
    assert_usage(16 * MIB, 0, 0);
}

/* The mode of the one file that this process has open in the folder, or 0. */
static mode_t mode_of_file(void) {
    char link[300], target[256];
    mode_t mode = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    for (const struct dirent *at; descriptors && (at = readdir(descriptors));) {
        struct stat found;
        snprintf(link, sizeof link, "/proc/self/fd/%s", at->d_name);
        if (readlink(link, target, sizeof target) > (ssize_t)strlen(folder) &&
            strncmp(target, folder, strlen(folder)) == 0 && stat(link, &found) == 0)
            mode = found.st_mode & 0777;
    }
    if (descriptors) closedir(descriptors);
    return mode;
}

TEST(a_file_is_private_has_no_name_and_is_not_kept_by_a_child) {
    int status;
    configure((cumr_host_copies_options){.pinned_limit = 1, .directory = folder});
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_usage(0, 0, SIZE);
    assert_int_equal(mode_of_file(), 0600);
    run_in_folder("[ -z \"$(ls -A)\" ]");
    pid_t child = fork();
    if (!child) _exit(mode_of_file() || cumr_virtual_wake(mr, NULL, NULL) == CUMR_OK);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    wake_whole();
    assert_int_equal(mode_of_file(), 0);
}

TEST(a_full_disk_or_a_lost_folder_leaves_the_data_awake) {
    struct rlimit before;
    configure((cumr_host_copies_options){.pinned_limit = 16 * MIB, .directory = folder});
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, before.rlim_max});
    cumr_status status = cumr_virtual_sleep(mr, NULL, NULL);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_fails(status, CUMR_ERROR_OUT_OF_MEMORY, "File too large; it needs 6.00 MiB");
    assert_int_equal(rmdir(folder), 0);
    assert_fails(cumr_virtual_sleep(mr, NULL, NULL), CUMR_ERROR_IO, folder);
    assert_int_equal(mkdir(folder, 0700), 0);
    assert_usage(0, 0, 0);
    assert_whole();
}

TEST(a_full_host_leaves_the_data_awake_or_sends_it_to_the_file) {
    run_in_folder(
        "mkdir proc && printf 'MemTotal: 65536 kB\\nMemAvailable: 18432 kB\\n' >proc/meminfo");
    cumr_system_root = folder;
    assert_fails(cumr_virtual_sleep(mr, NULL, NULL), CUMR_ERROR_OUT_OF_MEMORY,
                 "needs 22.00 MiB more of the host's memory, and 16.00 MiB is available");
    assert_whole();
    configure((cumr_host_copies_options){.directory = folder});
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_usage(16 * MIB, 0, SIZE - 16 * MIB);
    wake_whole();
}

TEST(a_container_is_full_at_the_limit_of_any_group_that_it_is_in) {
    run_in_folder("mkdir -p proc/self sys/fs/cgroup/pod/job sys/fs/cgroup/memory && "
                  "echo 0::/pod/job >proc/self/cgroup && cd sys/fs/cgroup/pod && "
                  "echo max >job/memory.max && echo 67108864 >memory.max && "
                  "echo 62914560 >memory.current && "
                  "printf 'anon 5\\ninactive_file 4194304\\nactive_file 2097152\\n' >memory.stat");
    cumr_system_root = folder;
    assert_fails(cumr_virtual_sleep(mr, NULL, NULL), CUMR_ERROR_OUT_OF_MEMORY, "and 8.00 MiB is");
    run_in_folder("echo 4:memory:/elsewhere >proc/self/cgroup && cd sys/fs/cgroup/memory && "
                  "echo 33554432 >memory.limit_in_bytes && echo 29360128 >memory.usage_in_bytes");
    assert_fails(cumr_virtual_sleep(mr, NULL, NULL), CUMR_ERROR_OUT_OF_MEMORY, "and 3.00 MiB is");
}

static CUresult refuse_to_pin(void *ptr, size_t size, unsigned flags) {
    (void)ptr, (void)size, (void)flags;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

TEST(memory_that_the_driver_will_not_pin_serves_as_it_is) {
    PFN_cuMemHostRegister_v6050 pin = cumr_driver.host_register;
    cumr_driver.host_register = refuse_to_pin;
    cumr_status status = cumr_virtual_sleep(mr, NULL, NULL);
    cumr_driver.host_register = pin;
    assert_ok(status);
    assert_usage(0, SIZE, 0);
    wake_whole();
}

#define BOTH(test) FIXTURE_WITH(test, "cache", SOURCE_CACHE), FIXTURE_WITH(test, "VMM", SOURCE_VMM)

int main(void) {
    const struct CMUnitTest tests[] = {
        BOTH(pinned_memory_is_kept_for_the_next_sleep_unless_the_policy_says_otherwise),
        BOTH(what_passes_the_bound_goes_to_ordinary_memory),
        BOTH(a_file_is_private_has_no_name_and_is_not_kept_by_a_child),
        BOTH(a_full_disk_or_a_lost_folder_leaves_the_data_awake),
        BOTH(a_full_host_leaves_the_data_awake_or_sends_it_to_the_file),
        FIXTURE(a_container_is_full_at_the_limit_of_any_group_that_it_is_in),
        FIXTURE(memory_that_the_driver_will_not_pin_serves_as_it_is)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
