/* Segments with their blocks; host.h says what counts as a segment. Other threads go on while the
 * lists are gathered, so whatever does not fit together is cut to size. */
#include "hosts/torch/pools.h"
#include "resources/pages/mapped.h"

typedef struct {
    cumr_torch_row *rows;
    size_t count, room;
    bool has_failed;
} list;

typedef struct {
    int device;
    cumr_torch_pool_id pool;
    list segments, pages, blocks;
    uintptr_t last_range;
} survey;

static uintptr_t end_of(const cumr_torch_row *row) {
    return row->extent.address + row->extent.size;
}

static void append(list *self, cumr_torch_row row) {
    if (!self->rows || self->count == self->room) {
        cumr_torch_row *rows = reallocarray(self->rows, 2 * self->room + 64, sizeof *rows);
        if (!rows) {
            self->has_failed = true;
            return;
        }
        self->rows = rows;
        self->room = 2 * self->room + 64;
    }
    self->rows[self->count++] = row;
}

static void append_part(list *self, cumr_torch_row row, uintptr_t start, uintptr_t end) {
    row.extent.address = start;
    row.extent.size = end - start;
    if (start < end) append(self, row);
}

static int compare(const void *first, const void *second) {
    const cumr_torch_row *a = first, *b = second;
    return (a->extent.address > b->extent.address) - (a->extent.address < b->extent.address);
}

static void sort(list *self) {
    if (self->count) qsort(self->rows, self->count, sizeof *self->rows, compare);
}

static bool is_wanted(const survey *self, cumr_torch_pool_id pool) {
    return !torch_is_pool(self->pool) || torch_is_same_pool(self->pool, pool);
}

static void join_runs(list *segments) {
    size_t kept = 0;
    for (size_t i = 0; i < segments->count; i++) {
        cumr_torch_row row = segments->rows[i], *last = &segments->rows[kept ? kept - 1 : 0];
        if (kept && last->serial == row.serial && end_of(last) == row.extent.address)
            last->extent.size += row.extent.size;
        else segments->rows[kept++] = row;
    }
    segments->count = kept;
}

static void gather_pools(survey *self) {
    torch_pools *pools = &torch_pools_of[self->device];
    pthread_mutex_lock(&pools->lock);
    for (const torch_pool *pool = pools->list; pool; pool = pool->next)
        for (const torch_segment *at = pool->segments; at && is_wanted(self, pool->id);
             at = at->next)
            append(&self->segments, (cumr_torch_row){CUMR_TORCH_SEGMENT, at->extent, at->is_large,
                                                     at->range != 0, at->run});
    pthread_mutex_unlock(&pools->lock);
    sort(&self->segments);
    join_runs(&self->segments);
}

static void gather_page(void *user, const cumr_mapped *page) {
    survey *self = user;
    cumr_torch_row *last = self->pages.count ? &self->pages.rows[self->pages.count - 1] : NULL;
    if (page->is_imported) return;
    if (last && self->last_range == page->range && end_of(last) == page->start) {
        last->extent.size += page->size;
        return;
    }
    self->last_range = page->range;
    cumr_torch_extent extent = {.address = page->start, .size = page->size, .device = self->device};
    append(&self->pages,
           (cumr_torch_row){CUMR_TORCH_SEGMENT, extent, page->size_class != CUMR_SMALL, true, -1});
}

/* Adds to the pools' segments what those leave of the pages. */
static void add_pages(survey *self) {
    size_t pool_count = self->segments.count, next = 0;
    for (size_t i = 0; i < self->pages.count; i++) {
        cumr_torch_row pages = self->pages.rows[i];
        uintptr_t start = pages.extent.address;
        for (; next < pool_count && start < end_of(&pages); next++) {
            cumr_torch_row taken = self->segments.rows[next];
            if (taken.extent.address >= end_of(&pages)) break;
            append_part(&self->segments, pages, start, taken.extent.address);
            if (end_of(&taken) > start) start = end_of(&taken);
        }
        append_part(&self->segments, pages, start, end_of(&pages));
    }
    sort(&self->segments);
}

static void gather_block(void *user, const torch_block *block) {
    survey *self = user;
    if (block->extent.device == self->device && is_wanted(self, block->extent.pool))
        append(&self->blocks, (cumr_torch_row){.kind = block->is_pending ? CUMR_TORCH_PENDING
                                                                         : CUMR_TORCH_ALLOCATED,
                                               .extent = block->extent});
}

/* A policy may pack blocks closer than PyTorch rounds them. */
static uintptr_t end_of_block(const list *blocks, size_t index, uintptr_t limit) {
    uintptr_t end = end_of(&blocks->rows[index]);
    if (index + 1 < blocks->count && blocks->rows[index + 1].extent.address < end)
        end = blocks->rows[index + 1].extent.address;
    return end < limit ? end : limit;
}

/* Both take the blocks from *next on. The first takes those that lie in no segment. */
static void write_lone_blocks(list *out, const list *blocks, size_t *next, uintptr_t limit) {
    for (; *next < blocks->count && blocks->rows[*next].extent.address < limit; ++*next) {
        cumr_torch_row block = blocks->rows[*next];
        cumr_torch_row segment = {CUMR_TORCH_SEGMENT, block.extent,
                                  torch_size_class(block.extent.requested) == CUMR_LARGE, false,
                                  -1};
        uintptr_t end = end_of_block(blocks, *next, limit);
        append_part(out, segment, block.extent.address, end);
        append_part(out, block, block.extent.address, end);
    }
}

static void write_segment(list *out, cumr_torch_row segment, const list *blocks, size_t *next) {
    cumr_torch_row gap = {.kind = CUMR_TORCH_INACTIVE, .extent = segment.extent};
    uintptr_t at = segment.extent.address, end = end_of(&segment);
    append(out, segment);
    for (; *next < blocks->count && blocks->rows[*next].extent.address < end; ++*next) {
        cumr_torch_row block = blocks->rows[*next];
        append_part(out, gap, at, block.extent.address);
        at = end_of_block(blocks, *next, end);
        append_part(out, block, block.extent.address, at);
    }
    append_part(out, gap, at, end);
}

cumr_status cumr_torch_snapshot(int device, cumr_torch_pool_id pool, cumr_torch_row **rows,
                                size_t *count) {
    *rows = NULL;
    *count = 0;
    CUMR_TRY(torch_check_device(device));
    survey self = {.device = device, .pool = pool};
    torch_table_visit(gather_block, &self);
    sort(&self.blocks);
    gather_pools(&self);
    if (!torch_is_pool(pool)) cumr_mapped_visit(device, 0, UINTPTR_MAX, gather_page, &self);
    add_pages(&self);

    list out = {.has_failed =
                    self.segments.has_failed || self.pages.has_failed || self.blocks.has_failed};
    size_t next = 0;
    for (size_t i = 0; i < self.segments.count; i++) {
        write_lone_blocks(&out, &self.blocks, &next, self.segments.rows[i].extent.address);
        write_segment(&out, self.segments.rows[i], &self.blocks, &next);
    }
    write_lone_blocks(&out, &self.blocks, &next, UINTPTR_MAX);
    free(self.segments.rows);
    free(self.pages.rows);
    free(self.blocks.rows);
    if (out.has_failed) {
        free(out.rows);
        return CUMR_NO_HOST_MEMORY();
    }
    *rows = out.rows;
    *count = out.count;
    return CUMR_OK;
}
