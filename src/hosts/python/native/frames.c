/* The Python stack of a request, for a trace that wants stacks. Python's functions come as
 * pointers, so that one build serves every version of it. */
#include "core/base/stacks.h"
#include "hosts/python/native/native.h"

#include <stdio.h>

typedef struct {
    void *(*get_thread_state)(void);
    int (*take_gil)(void);
    void (*release_gil)(int state);
    void *(*get_frame)(void *thread), *(*get_back)(void *frame), *(*get_code)(void *frame);
    void (*ref)(void *object), (*unref)(void *object);
    void *(*get_attribute)(void *object, const char *name);
    void *(*encode)(void *text, const char *encoding, const char *errors);
    const char *(*get_bytes)(void *bytes);
    void (*clear_error)(void);
    /* The position is an instruction's, which is quick to get. Where the second is NULL it is the
     * line already. */
    int (*get_position)(void *frame), (*find_line)(void *code, int position);
} interpreter;

typedef struct {
    void *code;
    intptr_t position;
} place;

CUMR_API void cumr_python_bind_frames(const interpreter *bound);

/* At exit, after which a thread that asks for the GIL never returns. */
CUMR_API void cumr_python_unbind_frames(void);

static interpreter python;

static void *encode_attribute(void *code, const char *name) {
    void *text = python.get_attribute(code, name);
    void *bytes = text ? python.encode(text, "utf-8", "backslashreplace") : NULL;
    python.unref(text);
    if (!bytes) python.clear_error();
    return bytes;
}

/* The stack is known by its code objects' addresses from now on, so they must last. */
static void write_place(const void *frame, char *text, size_t size) {
    const place *at = frame;
    void *name = encode_attribute(at->code, "co_name");
    void *file = encode_attribute(at->code, "co_filename");
    int line = python.find_line ? python.find_line(at->code, (int)at->position) : (int)at->position;
    python.ref(at->code);
    if (name && file)
        snprintf(text, size, "%s:%d %s", python.get_bytes(file), line, python.get_bytes(name));
    python.unref(name);
    python.unref(file);
}

static void write_no_frames(const void *frame, char *text, size_t size) {
    (void)frame;
    snprintf(text, size, "(a thread with no Python frames, as in a backward pass)");
}

static cumr_stack_id read_frames(void *thread) {
    place places[CUMR_MOST_FRAMES];
    size_t count = 0;
    void *frame = python.get_frame(thread);
    while (frame && count < CUMR_MOST_FRAMES) {
        void *code = python.get_code(frame), *back = python.get_back(frame);
        places[count++] = (place){code, python.get_position(frame)};
        python.unref(code); /* the frame is running, and keeps it */
        python.unref(frame);
        frame = back;
    }
    python.unref(frame);
    return count ? cumr_stack_intern(places, count, sizeof *places, write_place) : CUMR_NO_STACK;
}

static cumr_stack_id read_stack(void) {
    cumr_stack_id stack = CUMR_NO_STACK;
    void *thread = python.get_thread_state();
    if (thread) {
        int state = python.take_gil();
        stack = read_frames(thread);
        python.release_gil(state);
    }
    return stack ? stack : cumr_stack_intern(&(place){0}, 1, sizeof(place), write_no_frames);
}

static cumr_stack_id current_stack(void) {
    return cumr_python_stack;
}

void cumr_python_bind_frames(const interpreter *bound) {
    python = *bound;
    cumr_host_stack = current_stack;
    cumr_python_read_stack = read_stack;
}

void cumr_python_unbind_frames(void) {
    cumr_python_read_stack = (cumr_stack_source)NULL;
}
