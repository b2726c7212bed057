#include "adaptors/reserved.h"

#include "core/lifetime/beneath.h"

static bool reserves_memory(cumr_resource *mr, const void *user) {
    (void)user;
    return mr->ops->reserved_bytes != NULL;
}

void cumr_reserved_free(cumr_reserved *self) {
    while (self->count) cumr_resource_unwatch(self->sources[--self->count]);
    free(self->sources);
    self->sources = NULL;
}

static cumr_status search(cumr_reserved *self, cumr_resource *mr) {
    cumr_found found = {0};
    uint64_t shape = cumr_shape_changes;
    cumr_status status = cumr_find_beneath(mr, reserves_memory, NULL, &found);
    if (status != CUMR_OK) return cumr_found_drop(&found, status);
    cumr_resource **sources = calloc(found.count + 1, sizeof(cumr_resource *));
    if (!sources) return cumr_found_drop(&found, CUMR_NO_HOST_MEMORY());
    cumr_reserved_free(self);
    for (size_t i = 0; i < found.count; i++) cumr_resource_watch(sources[i] = found.items[i]);
    self->sources = sources;
    self->count = found.count;
    self->seen_shape = shape;
    self->has_searched = true;
    return cumr_found_drop(&found, CUMR_OK);
}

cumr_status cumr_reserved_sum(cumr_reserved *self, cumr_resource *mr, size_t *sum) {
    uint64_t changes = cumr_footprint_changes;
    bool has_unseen_growth = false;
    if (!self->has_searched || self->seen_shape != cumr_shape_changes) CUMR_TRY(search(self, mr));
    *sum = 0;
    for (size_t i = 0; i < self->count; i++) {
        cumr_resource *source = self->sources[i];
        if (!cumr_resource_try_ref(source)) continue;
        *sum += source->ops->reserved_bytes(source);
        has_unseen_growth |= source->ops->grows_unseen;
        cumr_resource_unref(source);
    }
    self->seen_changes = changes;
    self->has_unseen_growth = has_unseen_growth;
    return CUMR_OK;
}
