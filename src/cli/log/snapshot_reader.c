/* From a PyTorch memory snapshot to a tape. A row's line is the one that it has in the trace which
 * the snapshot converts to. */
#include "cli/base/ranges.h"
#include "cli/log/cells.h"
#include "cli/log/pickle.h"
#include "cli/log/reader.h"

#include <inttypes.h>
#include <string.h>

#define MALFORMED(...) CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
/* NOLINTBEGIN(bugprone-macro-parentheses): item is a name that it declares */
#define FOR_EACH(item, list)                                                                       \
    for (const pickle_value *item = (list)->items; item < (list)->items + (list)->count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

enum { MOST_DEVICES = 1024, MOST_FRAMES_READ = 512, LARGEST_ROUNDING = 20 << 20 };

typedef enum { OTHER, ALLOC, REQUESTED, COMPLETED, OOM, GAINED, LOST, KINDS } entry_kind;

typedef struct {
    log_tape *tape;
    const pickle_object *segments, *history;
    uint64_t device, counts[KINDS];
    entry_kind freeing; /* the entries at which a block's owner lets go */
    bool has_real_segments;
    record_table seen;
    range_set live;
    uint64_t allocations_played, lasting_bytes;
    uint64_t time, reserved, pending, graphs;
} snapshot_reader;

static pickle_value no_item[1]; /* C allows no arithmetic on a null pointer */
static const pickle_object no_items = {.items = no_item};

static cumr_status get_number(pickle_value record, const char *key, uint64_t *number) {
    return pickle_number(pickle_get(record, key), number)
               ? CUMR_OK
               : MALFORMED("a record has no valid \"%s\"", key);
}

static uint64_t number_or_0(pickle_value record, const char *key) {
    uint64_t number;
    pickle_number(pickle_get(record, key), &number);
    return number;
}

/* Each list is met once, so that a small file cannot stand for a huge one. */
static cumr_status as_records(pickle_value value, const char *name, const pickle_object **records) {
    pickle_object *list = pickle_as(value, PICKLE_LIST);
    *records = list && list->count ? list : &no_items;
    bool is_valid = list && !(list->note && list->count);
    FOR_EACH(item, *records) is_valid &= !!pickle_as(*item, PICKLE_DICTIONARY);
    if (!is_valid) return MALFORMED("\"%s\" is not a list of dictionaries of its own", name);
    list->note = 1;
    return CUMR_OK;
}

static entry_kind kind_of(pickle_value entry) {
    static const struct {
        const char *name;
        entry_kind kind;
    } kinds[] = {{"alloc", ALLOC},
                 {"free_requested", REQUESTED},
                 {"free_completed", COMPLETED},
                 {"free", REQUESTED},
                 {"oom", OOM},
                 {"segment_alloc", GAINED},
                 {"segment_map", GAINED},
                 {"segment_free", LOST},
                 {"segment_unmap", LOST}};
    const char *name = pickle_text(pickle_get(entry, "action"));
    for (size_t i = 0; name && i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(name, kinds[i].name) == 0) return kinds[i].kind;
    return OTHER;
}

static bool is_pythons(pickle_value frame) {
    const char *file = pickle_text(pickle_get(frame, "filename"));
    return file && (*file == '<' || strstr(file, ".py"));
}

/* With PyTorch's default, Python's frames stand among many native ones, which are left out. */
static void write_frames(const pickle_object *frames, char *text) {
    size_t length = 0, count = cumr_min(frames->count, MOST_FRAMES_READ), kept = 0;
    bool has_pythons = false;
    for (size_t i = 0; i < count && !has_pythons; i++) has_pythons = is_pythons(frames->items[i]);
    for (size_t i = 0; i < count && kept < CUMR_MOST_FRAMES && length < CUMR_LONGEST_STACK - 512;
         i++) {
        const char *file = pickle_text(pickle_get(frames->items[i], "filename"));
        const char *name = pickle_text(pickle_get(frames->items[i], "name"));
        uint64_t line = number_or_0(frames->items[i], "line");
        if (!file || !name || (has_pythons && !is_pythons(frames->items[i])) ||
            strstr(name, "unwind::") || strstr(name, "CapturedTraceback") ||
            strstr(name, "CUDACachingAllocator") || strstr(name, "gather_with_cpp"))
            continue;
        length += (size_t)snprintf(
            text + length, CUMR_LONGEST_STACK - length, "%s%.256s%s%.0" PRIu64 "%s%.200s",
            kept++ ? CUMR_BETWEEN_FRAMES : "", file, line ? ":" : "", line, *name ? " " : "", name);
    }
    text[length] = '\0';
}

static cumr_status add_name(name_table *names, char *text, uint32_t *number) {
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ') *at = ' ';
    return names_add(names, text, number);
}

/* A list of frames notes its stack's number, plus two. */
static cumr_status take_origin(snapshot_reader *self, pickle_value record, tape_row *row) {
    char text[CUMR_LONGEST_STACK];
    pickle_object *frames = pickle_as(pickle_get(record, "frames"), PICKLE_LIST);
    const char *tag = pickle_text(pickle_get(record, "user_metadata"));
    if (frames && frames->note < 2) {
        write_frames(frames, text);
        CUMR_TRY(add_name(&self->tape->stacks, text, &row->stack));
        frames->note = row->stack + 2;
    }
    row->stack = frames ? frames->note - 2 : 0;
    snprintf(text, CUMR_LONGEST_TAG + 1, "%s", tag ? tag : "");
    return add_name(&self->tape->tags, text, &row->tag);
}

static cumr_status record(snapshot_reader *self, tape_row row, const cumr_memory_state *memory) {
    row.line = self->tape->figures.rows + 2;
    row.time = self->time;
    return tape_record(self->tape, &row, memory);
}

/* For blocks that were freed where the history does not show it. */
static cumr_status free_within(snapshot_reader *self, uint64_t start, uint64_t end) {
    for (range *old; (old = ranges_find(&self->live, start, end));) {
        self->tape->figures.inferred_frees++;
        self->tape->figures.lacks_frees = true;
        CUMR_TRY(record(
            self, (tape_row){.pointer = old->start, .stream = old->words[0], .action = LOG_FREE},
            NULL));
        ranges_remove(&self->live, old);
    }
    return CUMR_OK;
}

static cumr_status allocate(snapshot_reader *self, tape_row row) {
    uint64_t end = row.pointer + row.size;
    if (!row.size) return CUMR_OK;
    if (!row.pointer || end < row.pointer) return MALFORMED("a block has no valid address");
    CUMR_TRY(free_within(self, row.pointer, end));
    range *added = ranges_add(&self->live, row.pointer, end);
    if (!added) return CUMR_NO_HOST_MEMORY();
    added->words[0] = row.stream;
    row.action = LOG_ALLOCATE;
    return record(self, row, NULL);
}

static cumr_status read_entry(pickle_value entry, entry_kind kind, tape_row *row) {
    *row = (tape_row){.stream = number_or_0(entry, "stream")};
    if (kind != OOM) CUMR_TRY(get_number(entry, "addr", &row->pointer));
    return get_number(entry, "size", &row->size);
}

/* The blocks that the history only frees. */
static cumr_status allocate_freed(snapshot_reader *self) {
    FOR_EACH(entry, self->history) {
        tape_row row;
        entry_kind kind = kind_of(*entry);
        if (kind != ALLOC && kind != self->freeing) continue;
        CUMR_TRY(read_entry(*entry, kind, &row));
        if (!row.pointer || table_find(&self->seen, row.pointer)) continue;
        if (!table_add(&self->seen, row.pointer)) return CUMR_NO_HOST_MEMORY();
        if (kind != ALLOC) CUMR_TRY(allocate(self, row));
    }
    return CUMR_OK;
}

/* Before PyTorch 2.1, a block had its request and its frames in a history of its own. */
static cumr_status allocate_lasting(snapshot_reader *self, pickle_value block, tape_row row) {
    const pickle_object *history = pickle_as(pickle_get(block, "history"), PICKLE_LIST);
    pickle_value origin = history && history->count ? history->items[0] : block;
    uint64_t requested =
        cumr_max(number_or_0(block, "requested_size"), number_or_0(origin, "real_size"));
    if (requested) row.size = requested;
    CUMR_TRY(take_origin(self, origin, &row));
    return allocate(self, row);
}

/* The blocks that it never mentions. */
static cumr_status read_segment(snapshot_reader *self, pickle_value segment) {
    const pickle_object *blocks,
        *pool = pickle_as(pickle_get(segment, "segment_pool_id"), PICKLE_LIST);
    tape_row row = {.stream = number_or_0(segment, "stream")};
    bool is_private = false;
    uint64_t id;
    for (size_t i = 0; pool && i < cumr_min(pool->count, 2); i++)
        is_private |= pickle_number(pool->items[i], &id) && id;
    CUMR_TRY(get_number(segment, "address", &row.pointer));
    CUMR_TRY(as_records(pickle_get(segment, "blocks"), "blocks", &blocks));
    FOR_EACH(block, blocks) {
        const char *state = pickle_text(pickle_get(*block, "state"));
        CUMR_TRY(get_number(*block, "size", &row.size));
        self->reserved += row.size;
        if (state && strcmp(state, "inactive") != 0) self->lasting_bytes += row.size;
        if (is_private && state && strcmp(state, "inactive") == 0) self->graphs += row.size;
        if (state && strcmp(state, "active_allocated") == 0 &&
            !table_find(&self->seen, row.pointer))
            CUMR_TRY(allocate_lasting(self, *block, row));
        row.pointer += row.size;
    }
    return CUMR_OK;
}

/* With skip_actions, the figures at a failure may be past knowing.
 * Where the device had room, the process has met a limit that the snapshot does not give. */
static cumr_status fail(snapshot_reader *self, pickle_value entry, tape_row row) {
    uint64_t room, live = self->tape->live_bytes;
    bool is_known = pickle_number(pickle_get(entry, "device_free"), &room) &&
                    self->has_real_segments && self->counts[ALLOC] &&
                    (self->counts[GAINED] || self->allocations_played == self->counts[ALLOC]) &&
                    self->reserved >= live && self->reserved <= LARGEST_DEVICE;
    bool is_full = cumr_less(room, LARGEST_ROUNDING) < row.size;
    cumr_memory_state memory = {is_full ? CUMR_LIMIT_OF_DEVICE : CUMR_LIMIT_OF_PROCESS,
                                is_full ? room : 0, self->reserved, .live = live};
    memory.pending = cumr_min(self->pending, cumr_memory_cached(&memory));
    memory.graphs = cumr_min(self->graphs, cumr_memory_cached(&memory));
    const char *given = pickle_text(pickle_get(entry, "cumr_memory"));
    if (given) is_known = cell_read_memory(given, &memory);
    row.action = LOG_ALLOCATE_FAILURE;
    CUMR_TRY(take_origin(self, entry, &row));
    return record(self, row, is_known ? &memory : NULL);
}

static cumr_status play_entry(snapshot_reader *self, pickle_value entry, entry_kind kind) {
    tape_row row;
    CUMR_TRY(read_entry(entry, kind, &row));
    self->time = cumr_max(self->time, number_or_0(entry, "time_us"));
    if (kind == GAINED || kind == LOST) self->reserved += kind == GAINED ? row.size : -row.size;
    if (kind == REQUESTED && self->counts[COMPLETED]) self->pending += row.size;
    if (kind == COMPLETED) self->pending = cumr_less(self->pending, row.size);
    if (kind == OOM) return fail(self, entry, row);
    if (kind == LOST && self->counts[ALLOC] && !self->counts[self->freeing])
        return free_within(self, row.pointer, row.pointer + row.size);
    if (kind == ALLOC) {
        self->allocations_played++;
        CUMR_TRY(take_origin(self, entry, &row));
        return allocate(self, row);
    }
    range *block =
        kind == self->freeing ? ranges_find(&self->live, row.pointer, row.pointer + 1) : NULL;
    if (!block || block->start != row.pointer) return CUMR_OK;
    ranges_remove(&self->live, block);
    return record(
        self, (tape_row){.pointer = row.pointer, .stream = row.stream, .action = LOG_FREE}, NULL);
}

/* The segments give the reserved bytes at the end, so those at the start are found by going back.
 * When a block can be reused is the allocator's business, but skip_actions may have left only that.
 */
static cumr_status read_device(snapshot_reader *self) {
    FOR_EACH(entry, self->history) {
        entry_kind kind = kind_of(*entry);
        uint64_t size = kind == GAINED || kind == LOST ? number_or_0(*entry, "size") : 0;
        if (!pickle_text(pickle_get(*entry, "action")))
            return MALFORMED("a record has no valid \"action\"");
        self->counts[kind]++;
        self->reserved += kind == LOST ? size : -size;
        if (!self->time && kind != OTHER) self->time = number_or_0(*entry, "time_us");
    }
    self->tape->figures.is_last_state = !self->counts[ALLOC];
    self->freeing = !self->counts[ALLOC] ? KINDS : self->counts[REQUESTED] ? REQUESTED : COMPLETED;
    CUMR_TRY(allocate_freed(self));
    FOR_EACH(segment, self->segments) {
        if (number_or_0(*segment, "device") == self->device) CUMR_TRY(read_segment(self, *segment));
    }
    FOR_EACH(entry, self->history) {
        entry_kind kind = kind_of(*entry);
        if (kind != OTHER) CUMR_TRY(play_entry(self, *entry, kind));
    }
    if (self->counts[ALLOC] && !self->counts[self->freeing] && self->segments->count)
        self->tape->figures.lacks_frees |= self->tape->live_bytes > self->lasting_bytes;
    return CUMR_OK;
}

enum { IS_USED = 1, HAS_FAILED = 2 };

/* Every device's history has a marker of the snapshot itself. */
static cumr_status find_used(const snapshot_reader *self, const pickle_object *traces,
                             uint8_t *uses) {
    for (size_t device = 0; device < cumr_min(traces->count, MOST_DEVICES); device++) {
        const pickle_object *history;
        CUMR_TRY(as_records(traces->items[device], "device_traces", &history));
        FOR_EACH(entry, history) {
            entry_kind kind = kind_of(*entry);
            uses[device] |= kind == OOM ? IS_USED | HAS_FAILED : kind != OTHER ? IS_USED : 0;
        }
    }
    FOR_EACH(segment, self->segments) {
        uint64_t device = number_or_0(*segment, "device");
        if (device < MOST_DEVICES) uses[device] |= IS_USED;
    }
    return CUMR_OK;
}

/* Of several, the only one that has run out of memory is the one that is meant. */
static cumr_status choose_device(snapshot_reader *self, const uint8_t *uses, int wanted) {
    char list[256] = "";
    size_t used = 0, failed = 0, length = 0;
    for (size_t device = 0; device < MOST_DEVICES; device++) {
        if (!uses[device]) continue;
        if (uses[device] & HAS_FAILED ? !failed++ : !used) self->device = device;
        if (length < sizeof list - 16)
            length += (size_t)snprintf(list + length, 16, "%s%zu", used ? ", " : "", device);
        used++;
    }
    if (!used)
        return MALFORMED("it is empty; was torch.cuda.memory._record_memory_history() called?");
    if (wanted == ANY_DEVICE ? used > 1 && failed != 1 : wanted >= MOST_DEVICES || !uses[wanted])
        return MALFORMED("choose a device among those that it has: [%s]", list);
    if (wanted != ANY_DEVICE) self->device = (uint64_t)wanted;
    return CUMR_OK;
}

static cumr_status read_root(snapshot_reader *self, pickle_value root, int device) {
    uint8_t uses[MOST_DEVICES] = {0};
    pickle_value segments = pickle_as(root, PICKLE_LIST) ? root : pickle_get(root, "segments");
    pickle_value given = pickle_get(root, "device_traces");
    const pickle_object *traces = given ? pickle_as(given, PICKLE_LIST) : &no_items;
    if (!segments) return MALFORMED("it is not a dictionary with \"segments\", nor a list of them");
    if (!traces) return MALFORMED("\"device_traces\" is not a list");
    CUMR_TRY(as_records(segments, "segments", &self->segments));
    CUMR_TRY(find_used(self, traces, uses));
    CUMR_TRY(choose_device(self, uses, device));
    self->history = self->device < traces->count
                        ? pickle_as(traces->items[self->device], PICKLE_LIST)
                        : &no_items;
    if (!self->history->count) self->history = &no_items;
    self->has_real_segments = !pickle_get(root, "converted_by");
    return read_device(self);
}

cumr_status read_snapshot(log_input *input, int device, log_tape *tape) {
    snapshot_reader self = {tape, .seen.record_size = sizeof(uint64_t)};
    pickle content;
    tape->has_times = true;
    cumr_status status = pickle_load(&content, input);
    if (status == CUMR_OK) status = read_root(&self, content.root, device);
    pickle_free(&content);
    table_free(&self.seen);
    ranges_free(&self.live);
    return status;
}
