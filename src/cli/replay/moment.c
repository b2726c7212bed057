#include "cli/replay/moment.h"

#include <string.h>

static int by_falling_bytes(const void *left, const void *right) {
    const holder *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes > b->bytes ? -1 : 1)
                                : (a->name > b->name) - (a->name < b->name);
}

static cumr_status list_holders(holder_list *list, const played_block *blocks, size_t count,
                                bool is_by_stack) {
    size_t names = 1;
    holder *totals = calloc(MOST_NAMES + 1, sizeof *totals);
    if (!totals) return CUMR_NO_HOST_MEMORY();
    for (const played_block *at = blocks; at < blocks + count; at++) {
        uint32_t name = is_by_stack ? at->stack : at->tag;
        totals[name] = (holder){name, totals[name].bytes + at->place.size, totals[name].blocks + 1};
        names = cumr_max(names, (size_t)name + 1);
    }
    qsort(totals, names, sizeof *totals, by_falling_bytes);
    memcpy(list->largest, totals, sizeof list->largest);
    for (size_t i = MOST_HOLDERS; i < names; i++) {
        list->rest.bytes += totals[i].bytes;
        list->rest.blocks += totals[i].blocks;
    }
    free(totals);
    return CUMR_OK;
}

static int largest_first(const void *left, const void *right) {
    const played_block *a = left, *b = right;
    if (a->place.size != b->place.size) return a->place.size > b->place.size ? -1 : 1;
    return (a->line > b->line) - (a->line < b->line);
}

static int by_address(const void *left, const void *right) {
    const played_block *a = left, *b = right;
    return (a->place.ptr > b->place.ptr) - (a->place.ptr < b->place.ptr);
}

typedef struct {
    address_map *map;
    uint64_t filled, bytes[STRIPES]; /* of the cell in the making */
} map_maker;

static void end_cell(map_maker *self) {
    address_map *map = self->map;
    uint64_t live = 0;
    uint8_t most = 0;
    for (unsigned stripe = 0; stripe < STRIPES; stripe++) {
        live += self->bytes[stripe];
        if (self->bytes[stripe] > self->bytes[most]) most = (uint8_t)stripe;
    }
    map->cells[map->count].stripe = most;
    map->cells[map->count++].share = (uint8_t)((255 * live + self->filled - 1) / self->filled);
    *self = (map_maker){.map = map};
}

/* stripe is STRIPES for memory that no block has. */
static void add_to_map(map_maker *self, uint64_t start, uint64_t end, unsigned stripe) {
    address_map *map = self->map;
    for (uint64_t part; start < end; start += part) {
        if (!self->filled && map->count % (MAP_CELLS / MAP_ROWS) == 0)
            map->row_starts[map->count / (MAP_CELLS / MAP_ROWS)] = start;
        part = cumr_min(end - start, map->cell_size - self->filled);
        self->filled += part;
        if (stripe < STRIPES) self->bytes[stripe] += part;
        if (self->filled == map->cell_size) end_cell(self);
    }
}

static void make_map(address_map *map, const played_block *block, const played_block *end,
                     const memory_stripes *stripes) {
    map_maker maker = {.map = map};
    uint64_t total = 0;
    for (const range *at = NULL; (at = ranges_next(witness_backed(), at));)
        total += at->end - at->start;
    map->cell_size = (total + MAP_CELLS - 1) / MAP_CELLS;
    for (const range *at = NULL; (at = ranges_next(witness_backed(), at));) {
        uint64_t next = at->start;
        map->cells[map->count].after_gap = map->count;
        for (; block < end && block->place.ptr < at->end; block++) {
            if (block->place.ptr < next) continue;
            add_to_map(&maker, next, block->place.ptr, STRIPES);
            next = cumr_min(block->place.ptr + block->place.size, at->end);
            add_to_map(&maker, block->place.ptr, next, stripes->of_tag[block->tag]);
        }
        add_to_map(&maker, next, at->end, STRIPES);
    }
    if (maker.filled) end_cell(&maker);
}

tag_text moment_limit_tag(const replay_moment *self, const log_tape *tape,
                          const cumr_memory_state *memory) {
    const char *tag = names_text(&tape->tags, self->row.tag);
    unsigned parts = memory && tag ? memory->tag_parts : 0;
    tag_text result = {""};
    for (size_t i = 0; parts && i < CUMR_LONGEST_TAG && tag[i]; i++)
        if (tag[i] != '/' || --parts) result.text[i] = tag[i];
    return result;
}

cumr_status moment_describe(replay_moment *self, played_block *blocks, size_t count,
                            const memory_stripes *stripes) {
    self->block_count = count;
    CUMR_TRY(list_holders(&self->by_tag, blocks, count, false));
    CUMR_TRY(list_holders(&self->by_stack, blocks, count, true));
    qsort(blocks, count, sizeof *blocks, largest_first);
    for (size_t i = 0; i < cumr_min(count, MOST_HOLDERS); i++) {
        self->blocks[i] = (__typeof__(*self->blocks)){blocks[i].place.size, blocks[i].line,
                                                      blocks[i].tag, .stack = blocks[i].stack};
        memcpy(self->blocks[i].stream, blocks[i].stream->name, STREAM_NAME_SIZE);
    }
    if (!stripes) return CUMR_OK;
    qsort(blocks, count, sizeof *blocks, by_address);
    make_map(&self->map, blocks, blocks + count, stripes);
    return CUMR_OK;
}
