#include "cli/log/pickle.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DAMAGED() CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the pickle is cut short or damaged")

enum { MOST_KEYS = 128, LONGEST_TEXT = 4096, MOST_WORDS = 1 << 29 };

typedef struct {
    pickle_value *items;
    size_t count, room;
} value_list;

typedef struct {
    pickle *result;
    log_input *input;
    value_list stack, marks, memo;
    size_t made; /* the words of memory that its values take, roughly */
    const char *next, *end;
    char buffer[INPUT_BUFFER_SIZE];
    char text[LONGEST_TEXT];
} loader;

static cumr_status refill(loader *self) {
    size_t count;
    CUMR_TRY(input_read(self->input, self->buffer, &count));
    self->next = self->buffer;
    self->end = self->buffer + count;
    return count ? CUMR_OK : DAMAGED();
}

static inline cumr_status take_byte(loader *self, unsigned char *byte) {
    if (self->next == self->end) CUMR_TRY(refill(self));
    *byte = (unsigned char)*self->next++;
    return CUMR_OK;
}

static cumr_status take_number(loader *self, unsigned size, uint64_t *number) {
    *number = 0;
    for (unsigned i = 0; i < size; i++) {
        unsigned char byte;
        CUMR_TRY(take_byte(self, &byte));
        *number |= (uint64_t)byte << 8 * i;
    }
    return CUMR_OK;
}

/* That many bytes, or with UINT64_MAX those up to a newline. Only the first are kept. */
static cumr_status take_text(loader *self, uint64_t size, size_t *length) {
    unsigned char byte;
    *length = 0;
    for (uint64_t i = 0; i < size; i++) {
        CUMR_TRY(take_byte(self, &byte));
        if (size == UINT64_MAX && byte == '\n') break;
        if (*length < LONGEST_TEXT - 1) self->text[(*length)++] = (char)byte;
    }
    self->text[*length] = '\0';
    return CUMR_OK;
}

/* A list has room for the next power of two. */
static size_t room_for(size_t count) {
    return count < 2 ? count : (size_t)2 << (63 - __builtin_clzll(count - 1));
}

static cumr_status extend(pickle_object *list, const pickle_value *more, size_t added) {
    if (list->count + added > room_for(list->count)) {
        pickle_value *grown = realloc(list->items, room_for(list->count + added) * sizeof *grown);
        if (!grown) return CUMR_NO_HOST_MEMORY();
        list->items = grown;
    }
    for (size_t i = 0; i < added; i++) list->items[list->count++] = more[i];
    return CUMR_OK;
}

static cumr_status add_to(loader *self, value_list *list, pickle_value value) {
    if (++self->made > MOST_WORDS)
        return CUMR_FAIL(
            CUMR_ERROR_INVALID_ARGUMENT,
            "the snapshot takes over 4 GiB to read; record it with a lower max_entries");
    if (list->count == list->room) {
        pickle_value *grown = realloc(list->items, (2 * list->room + 64) * sizeof *grown);
        if (!grown) return CUMR_NO_HOST_MEMORY();
        list->items = grown;
        list->room = 2 * list->room + 64;
    }
    list->items[list->count++] = value;
    return CUMR_OK;
}

static cumr_status push_object(loader *self, pickle_kind kind, size_t size, pickle_object **made) {
    *made = calloc(1, sizeof **made + size);
    if (!*made) return CUMR_NO_HOST_MEMORY();
    self->made += (sizeof **made + size) / sizeof(pickle_value);
    (*made)->kind = kind;
    (*made)->older = self->result->newest;
    self->result->newest = *made;
    return add_to(self, &self->stack, (pickle_value)*made);
}

static cumr_status push_number(loader *self, uint64_t number) {
    pickle_object *large;
    if (!(number >> 63)) return add_to(self, &self->stack, number << 1 | 1);
    CUMR_TRY(push_object(self, PICKLE_NUMBER, 0, &large));
    large->count = number;
    return CUMR_OK;
}

static cumr_status load_text(loader *self, unsigned size_bytes) {
    uint64_t size = UINT64_MAX;
    size_t length;
    pickle_object *made;
    if (size_bytes) CUMR_TRY(take_number(self, size_bytes, &size));
    CUMR_TRY(take_text(self, size, &length));
    CUMR_TRY(push_object(self, PICKLE_TEXT, length + 1, &made));
    memcpy(made->text, self->text, length);
    return CUMR_OK;
}

/* PyTorch's own writer gives a number from 2^63 up as a negative one of eight bytes. */
static cumr_status load_number(loader *self, uint64_t size, bool is_signed) {
    size_t length;
    uint64_t number = 0;
    CUMR_TRY(take_text(self, size, &length));
    const unsigned char *bytes = (const unsigned char *)self->text;
    bool is_negative = is_signed && length && length != sizeof number && bytes[length - 1] >> 7;
    if (is_negative || length > sizeof number + !bytes[sizeof number])
        return add_to(self, &self->stack, 0);
    for (size_t i = cumr_min(length, sizeof number); i--;) number = number << 8 | bytes[i];
    return push_number(self, number);
}

/* Protocol 0 writes numbers as lines. */
static cumr_status take_decimal(loader *self, uint64_t *number, bool *is_valid) {
    size_t length;
    CUMR_TRY(take_text(self, UINT64_MAX, &length));
    errno = 0;
    *number = strtoull(self->text, NULL, 10);
    *is_valid = !errno && *self->text >= '0' && *self->text <= '9';
    return CUMR_OK;
}

static cumr_status take_index(loader *self, unsigned size, uint64_t *index) {
    bool is_valid = true;
    CUMR_TRY(size ? take_number(self, size, index) : take_decimal(self, index, &is_valid));
    return is_valid ? CUMR_OK : DAMAGED();
}

/* Writers count up from 0 or 1. */
static cumr_status memoize(loader *self, uint64_t index) {
    if (!self->stack.count || index > self->memo.count + 1) return DAMAGED();
    while (self->memo.count <= index) CUMR_TRY(add_to(self, &self->memo, 0));
    self->memo.items[index] = self->stack.items[self->stack.count - 1];
    return CUMR_OK;
}

static cumr_status load_memo(loader *self, unsigned index_size, bool is_put) {
    uint64_t index;
    CUMR_TRY(take_index(self, index_size, &index));
    if (is_put) return memoize(self, index);
    return index < self->memo.count ? add_to(self, &self->stack, self->memo.items[index])
                                    : DAMAGED();
}

enum { TO_MARK = -1 };

static cumr_status find_operands(loader *self, int wanted, size_t *count) {
    *count = (size_t)wanted;
    if (wanted == TO_MARK && self->marks.count)
        *count = self->stack.count - self->marks.items[--self->marks.count];
    return *count <= self->stack.count ? CUMR_OK : DAMAGED();
}

static cumr_status build(loader *self, pickle_kind kind, int wanted) {
    size_t count;
    pickle_object *made;
    CUMR_TRY(find_operands(self, wanted, &count));
    CUMR_TRY(push_object(self, kind, 0, &made));
    self->stack.count -= count;
    pickle_value *first = &self->stack.items[self->stack.count - 1];
    CUMR_TRY(extend(made, first, count));
    *first = (pickle_value)made;
    return CUMR_OK;
}

static cumr_status fill(loader *self, pickle_kind kind, int wanted) {
    size_t count;
    CUMR_TRY(find_operands(self, wanted, &count));
    size_t below = self->stack.count -= count;
    pickle_object *target = below ? pickle_as(self->stack.items[below - 1], kind) : NULL;
    return target ? extend(target, &self->stack.items[below], count) : DAMAGED();
}

static cumr_status drop(loader *self, int wanted) {
    size_t count;
    CUMR_TRY(find_operands(self, wanted, &count));
    self->stack.count -= count;
    return CUMR_OK;
}

static cumr_status refuse_code(loader *self, bool is_on_stack) {
    for (int i = 0; i < 2 && !is_on_stack; i++) CUMR_TRY(load_text(self, 0));
    if (self->stack.count < 2) return DAMAGED();
    const pickle_value *names = &self->stack.items[self->stack.count - 2];
    if (!pickle_text(names[0]) || !pickle_text(names[1])) return DAMAGED();
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "it names code (%.80s.%.80s), which cumr never runs", pickle_text(names[0]),
                     pickle_text(names[1]));
}

static cumr_status load_other(loader *self, uint64_t size) {
    CUMR_TRY(take_text(self, size, &(size_t){0}));
    return add_to(self, &self->stack, 0);
}

/* The comments give the names that Python's pickletools has for the instructions. */
static cumr_status step(loader *self, unsigned char code) {
    uint64_t number;
    bool is_valid;
    switch (code) {
    case 0x80: return take_number(self, 1, &number);                /* PROTO */
    case 0x95: return take_number(self, 8, &number);                /* FRAME */
    case '(': return add_to(self, &self->marks, self->stack.count); /* MARK */
    case '0': return drop(self, 1);                                 /* POP */
    case '1': return drop(self, TO_MARK);                           /* POP_MARK */
    case 'N':                                                       /* NONE */
    case 0x88:                                                      /* NEWTRUE */
    case 0x89: return load_other(self, 0);                          /* NEWFALSE */
    case 'F': return load_other(self, UINT64_MAX);                  /* FLOAT */
    case 'G': return load_other(self, 8);                           /* BINFLOAT */
    case 'K': return load_number(self, 1, false);                   /* BININT1 */
    case 'M': return load_number(self, 2, false);                   /* BININT2 */
    case 'J': return load_number(self, 4, true);                    /* BININT */
    case 0x8A:                                                      /* LONG1 */
    case 0x8B:                                                      /* LONG4 */
        CUMR_TRY(take_number(self, code == 0x8A ? 1 : 4, &number));
        return load_number(self, number, true);
    case 'I': /* INT */
    case 'L': /* LONG */
        CUMR_TRY(take_decimal(self, &number, &is_valid));
        return is_valid ? push_number(self, number) : load_other(self, 0);
    case 'V': return load_text(self, 0);                      /* UNICODE */
    case 'C':                                                 /* SHORT_BINBYTES */
    case 0x8C: return load_text(self, 1);                     /* SHORT_BINUNICODE */
    case 'B':                                                 /* BINBYTES */
    case 'X': return load_text(self, 4);                      /* BINUNICODE */
    case 0x8D: return load_text(self, 8);                     /* BINUNICODE8 */
    case ']':                                                 /* EMPTY_LIST */
    case ')': return build(self, PICKLE_LIST, 0);             /* EMPTY_TUPLE */
    case 0x85:                                                /* TUPLE1 */
    case 0x86:                                                /* TUPLE2 */
    case 0x87: return build(self, PICKLE_LIST, code - 0x84);  /* TUPLE3 */
    case 'l':                                                 /* LIST */
    case 't': return build(self, PICKLE_LIST, TO_MARK);       /* TUPLE */
    case '}': return build(self, PICKLE_DICTIONARY, 0);       /* EMPTY_DICT */
    case 'd': return build(self, PICKLE_DICTIONARY, TO_MARK); /* DICT */
    case 'a': return fill(self, PICKLE_LIST, 1);              /* APPEND */
    case 'e': return fill(self, PICKLE_LIST, TO_MARK);        /* APPENDS */
    case 's': return fill(self, PICKLE_DICTIONARY, 2);        /* SETITEM */
    case 'u': return fill(self, PICKLE_DICTIONARY, TO_MARK);  /* SETITEMS */
    case 0x94: return memoize(self, self->memo.count);        /* MEMOIZE */
    case 'p':                                                 /* PUT */
    case 'g': return load_memo(self, 0, code == 'p');         /* GET */
    case 'q':                                                 /* BINPUT */
    case 'h': return load_memo(self, 1, code == 'q');         /* BINGET */
    case 'r':                                                 /* LONG_BINPUT */
    case 'j': return load_memo(self, 4, code == 'r');         /* LONG_BINGET */
    case 'c':                                                 /* GLOBAL */
    case 0x93: return refuse_code(self, code == 0x93);        /* STACK_GLOBAL */
    default:
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "it is not a pickle of plain data; %s",
                         WHAT_A_LOG_IS);
    }
}

/* An archive's checksum comes after the pickle's end. */
static cumr_status run(loader *self) {
    for (;;) {
        unsigned char code;
        CUMR_TRY(take_byte(self, &code));
        if (code == '.') break; /* STOP */
        CUMR_TRY(step(self, code));
    }
    for (size_t count = 1; count;) CUMR_TRY(input_read(self->input, self->buffer, &count));
    if (!self->stack.count || self->input->is_cut) return DAMAGED();
    self->result->root = self->stack.items[self->stack.count - 1];
    return CUMR_OK;
}

cumr_status pickle_load(pickle *self, log_input *input) {
    *self = (pickle){0};
    loader *state = calloc(1, sizeof *state);
    if (!state) return CUMR_NO_HOST_MEMORY();
    state->result = self;
    state->input = input;
    cumr_status status = run(state);
    free(state->stack.items);
    free(state->marks.items);
    free(state->memo.items);
    free(state);
    return status;
}

void pickle_free(pickle *self) {
    for (pickle_object *older; self->newest; self->newest = older) {
        older = self->newest->older;
        free(self->newest->items);
        free(self->newest);
    }
}

bool pickle_number(pickle_value value, uint64_t *number) {
    const pickle_object *large = pickle_as(value, PICKLE_NUMBER);
    *number = large ? large->count : value & 1 ? value >> 1 : 0;
    return large || value & 1;
}

pickle_value pickle_get(pickle_value dictionary, const char *key) {
    const pickle_object *object = pickle_as(dictionary, PICKLE_DICTIONARY);
    for (size_t i = 0; object && i + 1 < object->count && i / 2 < MOST_KEYS; i += 2) {
        const char *text = pickle_text(object->items[i]);
        if (text && *text == *key && strcmp(text, key) == 0) return object->items[i + 1];
    }
    return 0;
}
