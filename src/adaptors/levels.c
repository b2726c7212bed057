#include "adaptors/levels.h"

#include "adaptors/band.h"
#include "adaptors/reserved.h"
#include "core/lifetime/beneath.h"

#include <stdio.h>
#include <string.h>

/* A script that falls further behind misses a rise together with its fall. */
enum { MOST_LEVELS = 256, MOST_UNTOLD = 64 };

typedef struct {
    char name[CUMR_LONGEST_LEVEL_NAME + 1];
    cumr_account *account; /* NULL for reserved bytes */
    size_t bytes;
    bool is_above;
    unsigned untold;           /* crossings, which alternate and end in is_above */
    uint64_t first_turn, turn; /* of the oldest of those, and of the latest */
    size_t crossed_with[2];    /* the sum at its latest fall, and rise */
} level;

typedef struct {
    cumr_notifier notifier;
    cumr_meter meter; /* its lock is for the levels too */
    size_t count;
    uint64_t turns;
    level levels[MOST_LEVELS]; /* the lowest first */

    atomic_bool watches_reserved;
    cumr_reserved reserved;
    pthread_mutex_t reserved_mutex; /* so that an older sum cannot follow a newer one */
} levels;

static bool cross(levels *self, level *at, const cumr_account *account, size_t sum, bool is_above) {
    if (at->account != account || at->is_above == is_above || (sum >= at->bytes) != is_above)
        return false;
    at->is_above = is_above;
    at->crossed_with[is_above] = sum;
    at->turn = ++self->turns;
    if (!at->untold++) at->first_turn = at->turn;
    if (at->untold > MOST_UNTOLD) at->untold -= 2;
    return true;
}

/* Under the lock, with an exact sum. A rise passes the lowest level first, and a fall the highest.
 */
static bool judge(levels *self, cumr_account *account, size_t sum) {
    bool has_crossed = false;
    for (size_t i = self->count; i-- > 0;)
        has_crossed |= cross(self, &self->levels[i], account, sum, false);
    for (size_t i = 0; i < self->count; i++)
        has_crossed |= cross(self, &self->levels[i], account, sum, true);
    if (!account) return has_crossed;
    account->floor = 0;
    account->ceiling = CUMR_NO_CEILING;
    for (const level *at = self->levels; at < self->levels + self->count; at++)
        if (at->account == account && at->is_above) account->floor = at->bytes;
        else if (at->account == account) account->ceiling = cumr_min(account->ceiling, at->bytes);
    return has_crossed;
}

CUMR_NOT_INLINE static bool change_slowly(levels *self, cumr_cell *cell, size_t size, bool is_up) {
    bool has_crossed = false;
    cumr_lock_acquire(&self->meter.lock);
    if (cumr_band_change(cell, size, is_up)) cumr_band_call_in(&self->meter);
    for (cumr_account *account = cell->account; account; account = account->parent)
        if (cumr_band_is_left(account)) has_crossed |= judge(self, account, account->charged);
    cumr_band_grant(&self->meter, cell);
    cumr_lock_release(&self->meter.lock);
    return has_crossed;
}

CUMR_NOT_INLINE static bool judge_reserved(levels *self) {
    cumr_saved_error error;
    bool has_crossed = false;
    size_t sum;
    cumr_error_set_aside(&error);
    pthread_mutex_lock(&self->reserved_mutex);
    if (cumr_reserved_sum(&self->reserved, &self->notifier.base, &sum) == CUMR_OK) {
        cumr_lock_acquire(&self->meter.lock);
        has_crossed = judge(self, NULL, sum);
        cumr_lock_release(&self->meter.lock);
    }
    pthread_mutex_unlock(&self->reserved_mutex);
    cumr_error_restore(&error);
    return has_crossed;
}

static inline void change(levels *self, cumr_account *account, size_t size, bool is_up) {
    cumr_cell *cell = cumr_account_cell(account, cumr_holds_shard());
    bool has_crossed = !cumr_band_move(cell, size, is_up) && change_slowly(self, cell, size, is_up);
    if (self->watches_reserved && cumr_reserved_may_have_changed(&self->reserved))
        has_crossed |= judge_reserved(self);
    if (CUMR_UNLIKELY(has_crossed)) cumr_notifier_tell(&self->notifier, true);
}

CUMR_WARM_PATH static cumr_status allocated(cumr_resource *mr, cumr_request *request) {
    cumr_account *account = cumr_meter_account(&((levels *)mr)->meter, request->tag);
    if (!account) return CUMR_ERROR_OUT_OF_MEMORY;
    change((levels *)mr, account, request->size, true);
    return CUMR_OK;
}

CUMR_WARM_PATH static void released(cumr_resource *mr, cumr_request *request) {
    levels *self = (levels *)mr;
    change(self, cumr_meter_find(&self->meter, request->tag), request->size, false);
}

static void trimmed(cumr_resource *mr) {
    levels *self = (levels *)mr;
    if (self->watches_reserved && judge_reserved(self)) cumr_notifier_tell(&self->notifier, true);
}

static void end(cumr_resource *mr) {
    cumr_reserved_free(&((levels *)mr)->reserved);
    cumr_meter_free(&((levels *)mr)->meter);
}

static const cumr_resource_ops ops = {
    .name = "Levels",
    .on = {.allocated = allocated, .released = released, .trimmed = trimmed},
    .end = end,
    .notifies = true};

cumr_status cumr_levels_create(cumr_resource *upstream, cumr_resource **mr) {
    CUMR_TRY(cumr_adaptor_new(sizeof(levels), &ops, upstream, mr));
    levels *self = (levels *)*mr;
    self->meter.lock.rank = CUMR_LOCK_METER;
    pthread_mutex_init(&self->reserved_mutex, NULL);
    return CUMR_OK;
}

/* Under the lock. A level that moves stays on the side where the script last heard of it. */
static cumr_status replace(levels *self, level *new, bool is_removed) {
    level *at = self->levels, *end = at + self->count;
    while (at < end && strcmp(at->name, new->name) != 0) at++;
    if (at == end && !is_removed && self->count == MOST_LEVELS)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "there can be at most %d levels",
                         MOST_LEVELS);
    cumr_account *account = new->account, *old = at < end ? at->account : NULL;
    size_t bytes = new->bytes;
    if (at < end) {
        *new = *at;
        memmove(at, at + 1, (size_t)(--end - at) * sizeof *at);
    }
    new->account = account;
    new->bytes = bytes;
    if (!is_removed) {
        for (at = end++; at > self->levels && at[-1].bytes > bytes; at--) *at = at[-1];
        *at = *new;
    }
    self->count = (size_t)(end - self->levels);
    cumr_band_call_in(&self->meter);
    if (old) judge(self, old, old->charged);
    if (account) judge(self, account, account->charged);
    while (end > self->levels && end[-1].account) end--;
    self->watches_reserved = end > self->levels;
    return CUMR_OK;
}

static bool may_reserve(cumr_resource *mr, const void *user) {
    (void)user;
    return mr->ops->reserved_bytes || mr->is_router;
}

static cumr_status check_reserves(cumr_resource *mr) {
    cumr_found found = {0};
    cumr_status status = cumr_find_beneath(mr, may_reserve, NULL, &found);
    if (status == CUMR_OK && !found.count)
        status = CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                           "only a cache, a pool or virtual memory has reserved bytes; use live");
    return cumr_found_drop(&found, status);
}

static cumr_status read_level(levels *self, const cumr_level_options *options, level *new) {
    cumr_tag_id tag;
    new->bytes = options->bytes;
    if (options->is_share)
        CUMR_TRY(cumr_device_share(cumr_resource_device(&self->notifier.base), options->share,
                                   &new->bytes));
    if (!new->bytes)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a level must be at least 1 byte");
    if (options->is_reserved) return check_reserves(&self->notifier.base);
    CUMR_TRY(cumr_tag_intern(options->tag, &tag));
    new->account = cumr_meter_account(&self->meter, tag);
    return new->account ? CUMR_OK : CUMR_ERROR_OUT_OF_MEMORY;
}

cumr_status cumr_levels_set(cumr_resource *mr, const char *name,
                            const cumr_level_options *options) {
    levels *self = (levels *)mr;
    level new = {0};
    CUMR_REFUSE_IF_FORKED();
    if (mr->ops != &ops)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the resource (%s) is no Levels",
                         mr->ops->name);
    if (snprintf(new.name, sizeof new.name, "%s", name) > CUMR_LONGEST_LEVEL_NAME)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a level's name has at most %d bytes",
                         CUMR_LONGEST_LEVEL_NAME);
    if (options) CUMR_TRY(read_level(self, options, &new));
    cumr_lock_acquire(&self->meter.lock);
    cumr_status status = replace(self, &new, !options);
    cumr_lock_release(&self->meter.lock);
    if (status == CUMR_OK) cumr_notifier_tell(&self->notifier, true);
    return status;
}

size_t cumr_levels_count_crossings(cumr_resource *mr) {
    levels *self = (levels *)mr;
    size_t count = 0;
    if (self->watches_reserved) judge_reserved(self);
    cumr_lock_acquire(&self->meter.lock);
    for (size_t i = 0; i < self->count; i++) count += self->levels[i].untold;
    cumr_lock_release(&self->meter.lock);
    return count;
}

static uint64_t turn_of(const level *self) {
    return self->untold > 1 ? self->first_turn : self->turn;
}

bool cumr_levels_take_crossing(cumr_resource *mr, cumr_crossing *crossing) {
    levels *self = (levels *)mr;
    level *oldest = NULL;
    cumr_lock_acquire(&self->meter.lock);
    for (level *at = self->levels; at < self->levels + self->count; at++)
        if (at->untold && (!oldest || turn_of(at) < turn_of(oldest))) oldest = at;
    if (oldest) {
        memcpy(crossing->name, oldest->name, sizeof crossing->name);
        crossing->is_above = oldest->is_above == oldest->untold-- % 2;
        crossing->bytes = oldest->crossed_with[crossing->is_above];
    }
    cumr_lock_release(&self->meter.lock);
    return oldest != NULL;
}

/* A level that was set anew meanwhile has not been on that side for the script. */
void cumr_levels_put_back(cumr_resource *mr, const cumr_crossing *crossing) {
    levels *self = (levels *)mr;
    cumr_lock_acquire(&self->meter.lock);
    for (level *at = self->levels; at < self->levels + self->count; at++)
        if (strcmp(at->name, crossing->name) == 0 &&
            (at->is_above != at->untold % 2) == crossing->is_above)
            at->untold++;
    cumr_lock_release(&self->meter.lock);
}
