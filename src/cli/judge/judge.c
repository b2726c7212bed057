#include "cli/judge/judge.h"

#include "core/device/footprint.h"

#include <cumr/buffer.h>

#include <inttypes.h>

#define BLOCK "the block at 0x%" PRIx64
#define FAULT(word, ...) (cumr_set_error(CUMR_ERROR_SCRIPT, __VA_ARGS__), word)

/* A range is a live block, or what is left of a released one. Its kind is then the graph that may
 * still use it, if there is one. */
#define LIVE UINT32_MAX
enum { NUMBER, STREAM, TIME, OTHER_STREAM };

static range_set known;
static const char *counted_in;
static uint32_t last_ended_graph;

/* The driver sees to the order itself when it hands memory out again. */
static void forget_releases(uint64_t start, uint64_t end) {
    for (range *at; start < end && (at = ranges_find(&known, start, end));) {
        uint64_t next = at->end;
        if (at->kind != LIVE) ranges_cut(&known, at, start, end);
        start = next;
    }
}

void judge_start(const char *unit) {
    counted_in = unit;
    witness_start(forget_releases);
}

void judge_end(void) {
    witness_end();
    ranges_free(&known);
}

void judge_end_graphs(uint32_t last) {
    last_ended_graph = last;
}

static const char *check_reuse(const range *earlier, uint64_t ptr, CUstream stream,
                               uint32_t graph) {
    uint64_t number = earlier->words[NUMBER];
    if (earlier->kind == LIVE)
        return FAULT("overlap", BLOCK " overlaps the one from %s %" PRIu64 ", which is still live",
                     ptr, counted_in, number);
    if (earlier->kind > last_ended_graph && earlier->kind != graph)
        return FAULT("unordered",
                     BLOCK " was freed in a capture at %s %" PRIu64
                           ", and that graph can still run",
                     ptr, counted_in, number);
    if (earlier->kind) return NULL;
    witness_mark freed = {earlier->words[STREAM], earlier->words[TIME]},
                 recorded = {earlier->words[OTHER_STREAM], earlier->words[TIME]};
    bool is_ordered = witness_is_ordered(freed, stream);
    if (is_ordered && (!recorded.stream || witness_is_ordered(recorded, stream))) return NULL;
    return FAULT("unordered",
                 BLOCK " was %s another stream at %s %" PRIu64
                       ", and nothing has waited for that stream since",
                 ptr, is_ordered ? "freed after record_stream on" : "freed on", counted_in, number);
}

const char *judge_allocation(judged_block *block, CUstream stream, uint64_t number,
                             uint32_t graph) {
    uint64_t start = block->ptr, end = start + block->size;
    const char *fault = NULL;
    range *record = NULL;
    block->record = NULL;
    if (end <= start || !witness_is_backed(start, end))
        return FAULT("unmapped", BLOCK " is not all in mapped memory", start);
    for (range *at; !record && (at = ranges_find(&known, start, end));) {
        if (!fault || at->kind == LIVE) fault = check_reuse(at, start, stream, graph);
        if (at->kind == LIVE) return fault;
        if (at->start == start && at->end == end) record = at;
        else ranges_cut(&known, at, start, end);
    }
    block->record = record ? record : ranges_add(&known, start, end);
    if (block->record) {
        block->record->kind = LIVE;
        block->record->words[NUMBER] = number;
        block->record->words[OTHER_STREAM] = 0;
    }
    if (fault || start % CUMR_ALIGNMENT == 0) return fault;
    return FAULT("misaligned", BLOCK " is not aligned to %d bytes", start, CUMR_ALIGNMENT);
}

void judge_record_stream(const judged_block *block, CUstream stream) {
    if (block->record) block->record->words[OTHER_STREAM] = witness_note_use(stream).stream;
}

const char *judge_release(const judged_block *block, CUstream stream, uint64_t number,
                          uint32_t graph) {
    range *record = block->record;
    if (!record) return NULL;
    uint64_t since = record->words[NUMBER];
    witness_mark mark = witness_note_use(stream);
    record->kind = graph;
    record->words[NUMBER] = number;
    record->words[STREAM] = mark.stream;
    record->words[TIME] = mark.time;
    if (witness_is_backed(block->ptr, block->ptr + block->size) || cumr_sleeping_bytes[0])
        return NULL;
    return FAULT("unmapped", BLOCK " from %s %" PRIu64 " has lost its memory while it was live",
                 block->ptr, counted_in, since);
}
