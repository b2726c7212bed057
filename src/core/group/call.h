/* One request to another process, over its socket, and the reply. No step waits for that process,
 * which may be stopped. Both ends are on one machine, so the messages are plain structs. */
#pragma once

#include "core/group/roster.h"

#include <cumr/sleep.h>

enum { CUMR_CALL_VERSION = 2, CUMR_MOST_SHOWN_TAGS = 8, CUMR_SETTINGS_SIZE = 4096 };

typedef enum {
    CUMR_CALL_FIGURES,
    CUMR_CALL_TRIM,
    CUMR_CALL_PRESS,
    CUMR_CALL_RELOAD,
    CUMR_CALL_SLEEP,
    CUMR_CALL_WAKE
} cumr_call_kind;

/* Both messages begin with the version, in every version. */
typedef struct {
    uint32_t version, kind;
    uint64_t bytes;            /* that are wanted, in a press */
    int64_t patience;          /* the nanoseconds for which they are */
    char uuid[CUMR_UUID_SIZE]; /* or empty for every device */
    /* For a reload: a name, a value and so on, each with its zero, until an empty name. For a sleep
     * or a wake: the tag. */
    char text[CUMR_SETTINGS_SIZE];
} cumr_call_request;

typedef struct {
    char uuid[CUMR_UUID_SIZE];
    uint32_t ordinal, tag_count;
    uint64_t total, live, reserved, peak, limit, refusals, sleeping;
    struct {
        uint64_t bytes; /* without those of the tags beneath it */
        char name[256];
    } tags[CUMR_MOST_SHOWN_TAGS]; /* the largest first */
} cumr_device_figures;

typedef struct {
    uint32_t version, status;
    int32_t pid;
    uint32_t
        is_engine; /* that of `cumr run`, beside which the program may have a cumr of its own */
    uint32_t policy_count, device_count;
    uint64_t released; /* by a trim or a sleep, or what has woken */
    cumr_left_awake left;
    uint32_t is_willing; /* it allows the sleep or the wake */
    char name[CUMR_PROCESS_NAME_SIZE], group[CUMR_GROUP_NAME_SIZE], error[CUMR_ERROR_SIZE];
    cumr_device_figures devices[]; /* for CUMR_CALL_FIGURES */
} cumr_call_reply;

typedef enum {
    CUMR_CALL_UNUSED,
    CUMR_CALL_OPEN,
    CUMR_CALL_ANSWERED,
    CUMR_CALL_UNANSWERED, /* it takes no more calls, or hung up */
    CUMR_CALL_FOREIGN,    /* it speaks another version */
    CUMR_CALL_GONE
} cumr_call_state;

/* Zeroed, it is unused. */
typedef struct {
    cumr_call_state state;
    int fd;
    int pid; /* in this process's namespace, or 0 */
    uint64_t id;
    size_t size;
    cumr_call_reply *reply; /* once it is answered; all its texts have an end */
} cumr_call;

/* The first removes the socket of a process that is gone. The third does both. */
CUMR_INTERNAL void cumr_call_connect(cumr_call *self, uint64_t id);
CUMR_INTERNAL void cumr_call_send(cumr_call *self, cumr_call_request *request);
void cumr_call_begin(cumr_call *self, uint64_t id, cumr_call_request *request);

/* Waits until one of them has news, or that time. False if none was open. */
CUMR_INTERNAL bool cumr_calls_wait(cumr_call *calls, size_t count, int64_t until);

CUMR_INTERNAL void cumr_call_end(cumr_call *self);

/* Of the name of a socket, or 0. */
CUMR_INTERNAL uint64_t cumr_call_id_of(const char *name);
