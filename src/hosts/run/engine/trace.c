/* --trace: a file for each device. A row is written before its call returns, so a crash loses none.
 */
#include "hosts/run/engine/engine.h"

#include "adaptors/trace_file.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    cumr_trace_file *file;
    bool was_opened;
} logs[CUMR_MAX_DEVICES];

/* `cumr run` has moved an older file aside, so the name is for whoever creates it. A device, a pipe
 * and the process's own output take the rows of all. */
static bool claim(const char *path) {
    struct stat file;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0) return close(fd) == 0;
    return stat(path, &file) == 0 &&
           (!S_ISREG(file.st_mode) || cumr_trace_path_standard_fd(path) >= 0);
}

static cumr_status open_log(int device, cumr_trace_file **file) {
    char *name, path[PATH_MAX], own[PATH_MAX + 32];
    CUMR_TRY(cumr_trace_path_expand(run_job.trace, device, &name));
    snprintf(path, sizeof path, "%s%s", run_job.trace_folder ? run_job.trace_folder : "", name);
    free(name);
    bool is_own = strchr(run_job.trace, '{'); /* as far as its fields can tell */
    if ((is_own || claim(path)) && cumr_trace_file_open(path, device, file) == CUMR_OK)
        return CUMR_OK;
    const char *base = basename(path), *dot = strrchr(base, '.');
    int stem = (int)(dot && dot != base ? (size_t)(dot - path) : strlen(path));
    snprintf(own, sizeof own, "%.*s.%d-%d%s", stem, path, getpid(), device, path + stem);
    return cumr_trace_file_open(own, device, file);
}

static cumr_status write_row(int device, cumr_trace_entry event) {
    struct timespec now;
    cumr_trace_file **file = &logs[device].file;
    if (!logs[device].was_opened) {
        logs[device].was_opened = true;
        CUMR_TRY(open_log(device, file));
    }
    if (!*file) return CUMR_OK;
    clock_gettime(CLOCK_REALTIME, &now);
    event.microseconds = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    cumr_lock_acquire(cumr_trace_file_lock(*file));
    *cumr_trace_file_make_room(*file) = event;
    cumr_status status = cumr_trace_file_unlock(*file, event.action);
    if (status == CUMR_OK) status = cumr_trace_file_flush(*file);
    if (status != CUMR_OK) *file = NULL;
    return status;
}

static void note(int device, cumr_trace_entry event) {
    event.thread = cumr_this_thread()->serial;
    if (run_job.has_stacks && event.action != CUMR_TRACE_FREE) event.stack = cumr_stack_of_caller();
    pthread_mutex_lock(&lock);
    cumr_status status = write_row(device, event);
    pthread_mutex_unlock(&lock);
    if (status != CUMR_OK) run_say("%s", cumr_last_error());
}

void run_trace(int device, cumr_trace_action action, uintptr_t ptr, size_t size, CUstream stream) {
    note(device,
         (cumr_trace_entry){.size = size, .stream = stream, .action = (uint8_t)action, .ptr = ptr});
}

void run_trace_failure(int device, cumr_resource *mr, size_t size, CUstream stream) {
    cumr_trace_entry event = {
        .size = size, .stream = stream, .action = CUMR_TRACE_ALLOCATE_FAILURE};
    cumr_order order = {cumr_bind_token(stream), NULL, cumr_context_if_open(device)};
    cumr_memory_state memory;
    cumr_examine_failure(mr, device, &(cumr_shortage){.size = size, .order = &order}, &memory);
    cumr_trace_entry_set_memory(&event, &memory);
    note(device, event);
}
