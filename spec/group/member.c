/* A host that spec/support/group.lua steers. It answers each line of stdin with a line, and does
 * nothing in between. Its policy is the one that CUMR_POLICY names, or the cache. */
#include "core/base/lock.h"
#include "hosts/instance.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BLOCKS = 256 };

static cumr_instance *instance;
static int device;
static struct {
    cumr_resource *mr; /* NULL for the driver's own memory */
    void *ptr;
} blocks[MOST_BLOCKS];
static size_t count;

static cumr_status find_resource(cumr_resource **mr) {
    if (!instance)
        CUMR_TRY(
            cumr_instance_open(getenv("CUMR_POLICY"), NULL, 0, CUMR_NO_DEVICE, true, &instance));
    return cumr_instance_resource(instance, device, mr);
}

static cumr_status take(size_t size) {
    CUMR_TRY(find_resource(&blocks[count].mr));
    CUMR_TRY(cumr_allocate(blocks[count].mr, size, NULL, &blocks[count].ptr));
    count++;
    return CUMR_OK;
}

/* As a program that has no cumr does. */
static cumr_status open_driver(void) {
    CUcontext context;
    CUMR_TRY(cumr_backend_load());
    CUMR_TRY(CUMR_DRIVER(context_get_current, &context));
    if (context) return CUMR_OK;
    CUMR_TRY(CUMR_DRIVER(context_retain, &context, device));
    return CUMR_DRIVER(context_push, context);
}

static cumr_status take_of_driver(size_t size) {
    CUdeviceptr ptr;
    CUMR_TRY(open_driver());
    CUMR_TRY(CUMR_DRIVER(memory_allocate, &ptr, size));
    blocks[count].mr = NULL;
    blocks[count++].ptr = (void *)ptr;
    return CUMR_OK;
}

static cumr_status show_device(void) {
    size_t free_bytes, total;
    CUMR_TRY(open_driver());
    CUMR_TRY(CUMR_DRIVER(memory_get_info, &free_bytes, &total));
    printf("%zu of %zu ", free_bytes >> 20, total >> 20);
    return CUMR_OK;
}

static cumr_status drop(void) {
    for (; count; count--) {
        void *ptr = blocks[count - 1].ptr;
        CUMR_TRY(blocks[count - 1].mr ? cumr_deallocate(blocks[count - 1].mr, ptr)
                                      : CUMR_DRIVER(memory_free, (CUdeviceptr)ptr));
    }
    return CUMR_OK;
}

/* The child lasts until it is killed. */
static cumr_status start_child(void) {
    pid_t child = fork();
    if (child == 0) {
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
        sleep(60);
        _exit(0);
    }
    printf("%d ", child);
    return CUMR_OK;
}

static cumr_status become_child(void) {
    if (fork() != 0) _exit(0);
    printf("%d ", getpid());
    return CUMR_OK;
}

static cumr_status obey(const char *command, const char *word) {
    size_t size = 0;
    cumr_parse_size(word, &size);
    if (strcmp(command, "take") == 0) return take(size);
    if (strcmp(command, "malloc") == 0) return take_of_driver(size);
    if (strcmp(command, "info") == 0) return show_device();
    if (strcmp(command, "drop") == 0) return drop();
    if (strcmp(command, "sync") == 0) return cumr_device_sync(device);
    if (strcmp(command, "fork") == 0) return start_child();
    if (strcmp(command, "detach") == 0) return become_child();
    if (strcmp(command, "join") == 0) return cumr_group_join(word, NULL);
    if (strcmp(command, "leave") == 0) return cumr_group_leave();
    if (strcmp(command, "devices") == 0)
        return cumr_sim_configure(
            &(cumr_sim_options){sizeof(cumr_sim_options), .devices = (int)size});
    if (strcmp(command, "memory") == 0)
        return cumr_sim_configure(&(cumr_sim_options){sizeof(cumr_sim_options), .memory = size});
    if (strcmp(command, "tag") == 0) return cumr_tag_set(*word ? word : NULL);
    if (strcmp(command, "device") != 0) return CUMR_FAIL(CUMR_ERROR_SCRIPT, "what is %s?", command);
    device = (int)size;
    return CUMR_OK;
}

/* A line is a command and a word. */
int main(void) {
    char line[1024];
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", getpid());
    while (fgets(line, sizeof line, stdin) && count < MOST_BLOCKS) {
        line[strcspn(line, "\n")] = '\0';
        char *word = line + strcspn(line, " ");
        if (*word) *word++ = '\0';
        cumr_status status = obey(line, word);
        if (status == CUMR_OK) puts("ok");
        else
            printf("%s: %.*s\n", cumr_status_name(status), (int)strcspn(cumr_last_error(), "\n"),
                   cumr_last_error());
    }
    return drop() != CUMR_OK;
}
