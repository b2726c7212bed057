#include "hosts/torch/spans.h"

#include <search.h>

static uintptr_t end_of(const torch_span *span) {
    return span->start + span->size;
}

/* Spans that overlap are equal. */
static int compare_addresses(const void *first, const void *second) {
    const torch_span *a = first, *b = second;
    return (a->start >= end_of(b)) - (end_of(a) <= b->start);
}

static int compare_sizes(const void *first, const void *second) {
    const torch_span *a = first, *b = second;
    if (a->size != b->size) return a->size < b->size ? -1 : 1;
    if (a->run != b->run) return a->run < b->run ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

torch_span *torch_span_at(void *const *by_address, uintptr_t address) {
    torch_span probe = {.start = address, .size = 1};
    torch_span *const *found = tfind(&probe, by_address, compare_addresses);
    return found ? *found : NULL;
}

typedef struct {
    size_t size;
    const void **best;
} fit_search;

/* It matches nothing. The last span that fits on the way down is the first in the tree's order. */
static int note_fit(const void *key, const void *element) {
    const fit_search *search = key;
    if (((const torch_span *)element)->size < search->size) return 1;
    *search->best = element;
    return -1;
}

torch_span *torch_span_best_fit(const torch_arena *arena, size_t size) {
    const void *best = NULL;
    (void)tfind(&(fit_search){size, &best}, &arena->by_size, note_fit);
    return (torch_span *)best;
}

static void unlist(torch_span *span) {
    span->arena->free_bytes -= span->size;
    tdelete(span, span->arena->by_address, compare_addresses);
    tdelete(span, &span->arena->by_size, compare_sizes);
}

static void list(torch_span *span) {
    span->arena->free_bytes += span->size;
    if (!span->size) {
        free(span);
    } else if (!tsearch(span, span->arena->by_address, compare_addresses) ||
               !tsearch(span, &span->arena->by_size, compare_sizes)) {
        cumr_report(CUMR_ERROR_OUT_OF_MEMORY,
                    "leaked %zu bytes of a pool: " CUMR_NO_HOST_MEMORY_TEXT, span->size);
        unlist(span);
        free(span);
    }
}

torch_span *torch_span_take(torch_span *span, uintptr_t start, size_t size) {
    torch_span *before = malloc(sizeof *before), *after = malloc(sizeof *after);
    if (!before || !after) {
        free(before);
        free(after);
        return NULL;
    }
    unlist(span);
    *before = (torch_span){span->start, start - span->start, span->arena, span->run};
    *after = (torch_span){start + size, end_of(span) - start - size, span->arena, span->run};
    list(before);
    list(after);
    span->start = start;
    span->size = size;
    return span;
}

static void absorb(torch_span *span, uintptr_t address) {
    torch_span *neighbour = torch_span_at(span->arena->by_address, address);
    if (!neighbour || neighbour->run != span->run) return;
    unlist(neighbour);
    if (neighbour->start < span->start) span->start = neighbour->start;
    span->size += neighbour->size;
    free(neighbour);
}

void torch_span_give(torch_span *span) {
    absorb(span, span->start - 1);
    absorb(span, end_of(span));
    list(span);
}
