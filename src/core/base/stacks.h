/* Call stacks are interned, so that an event keeps one in two bytes. A stack's text has its frames
 * from the innermost out, and lasts as long as the process. */
#pragma once

#include "core/base/compiler.h"

typedef uint16_t cumr_stack_id;

enum {
    CUMR_NO_STACK = 0,
    CUMR_MOST_FRAMES = 64,
    CUMR_LONGEST_FRAME = 480,
    CUMR_LONGEST_STACK = 8192
};

#define CUMR_BETWEEN_FRAMES " | "

/* Writes one frame as snprintf would, or nothing for one that is to be left out. */
typedef void (*cumr_frame_writer)(const void *frame, char *text, size_t size);

/* Frames are compared by their bytes, and are written only for a stack that is new. It gives none
 * once the process has 65535, or no memory. */
CUMR_INTERNAL cumr_stack_id cumr_stack_intern(const void *frames, size_t count, size_t frame_size,
                                              cumr_frame_writer write);

CUMR_INTERNAL const char *cumr_stack_text(cumr_stack_id stack); /* NULL for none */

/* The writer for a return address. It leaves out cumr's own frames and Lua's. */
void cumr_write_native_frame(const void *frame, char *text, size_t size);

/* The host's stack for the request in progress if it has one, or else the native one. */
cumr_stack_id cumr_stack_of_caller(void);

/* A host whose frames are not native sets this. It need only look while some trace wants stacks. */
typedef cumr_stack_id (*cumr_stack_source)(void);
CUMR_INTERNAL cumr_stack_source cumr_host_stack;
CUMR_INTERNAL atomic_uint cumr_stack_users;
