#include "core/device/footprint.h"

#include "core/base/thread.h"
#include "core/base/values.h"
#include "core/device/charges.h"
#include "core/device/member.h"

struct cumr_counted_pool {
    cumr_counted_pool *next;
    int device;
    CUmemoryPool handle;
    size_t reserved; /* as it is counted */
    size_t references, pauses;
};

typedef struct {
    cumr_lock lock;
    atomic_bool is_used; /* only then is a fork noticed, so only then may the lock be taken */
    cumr_footprint figures;
    size_t precharged;
    cumr_counted_pool *pools;
} account;

static account accounts[CUMR_MAX_DEVICES];
_Atomic uint64_t cumr_footprint_changes;
atomic_size_t cumr_sleeping_bytes[CUMR_MAX_DEVICES];
atomic_size_t cumr_footprint_inverted_limits[CUMR_MAX_DEVICES];

static account *lock_account(int device) {
    account *self = &accounts[device];
    if (CUMR_UNLIKELY(!self->is_used)) {
        cumr_watch_for_fork();
        self->is_used = true;
    }
    cumr_lock_acquire(&self->lock);
    return self;
}

/* NULL if there is nothing to see. */
static account *lock_if_used(int device) {
    return accounts[device].is_used && !cumr_is_forked ? lock_account(device) : NULL;
}

static int device_of(const account *self) {
    return (int)(self - accounts);
}

static size_t taken(const account *self) {
    return (size_t)self->figures.bytes[CUMR_ALL_SIZES].current + self->precharged;
}

static void unlock(account *self) {
    cumr_member_hold(device_of(self), taken(self));
    cumr_lock_release(&self->lock);
}

static void shift(cumr_gauge *gauge, int64_t change) {
    gauge->current += change;
    if (change > 0) gauge->added += change;
    else gauge->removed -= change;
    if (gauge->current > gauge->peak) gauge->peak = gauge->current;
}

static void shift_class(account *self, cumr_size_class size_class, int64_t bytes, int64_t count) {
    shift(&self->figures.bytes[size_class], bytes);
    shift(&self->figures.count[size_class], count);
}

static void record(account *self, cumr_size_class size_class, int64_t bytes, int64_t count) {
    if (bytes) cumr_footprint_note_change();
    shift_class(self, CUMR_ALL_SIZES, bytes, count);
    if (size_class != CUMR_ALL_SIZES) shift_class(self, size_class, bytes, count);
}

static void count_pool(account *self, cumr_counted_pool *pool, size_t reserved) {
    record(self, CUMR_LARGE, (int64_t)reserved - (int64_t)pool->reserved,
           (reserved != 0) - (pool->reserved != 0));
    pool->reserved = reserved;
}

/* False, with the last figure left standing, if the pool is paused or the driver does not answer.
 */
static bool ask_pool(account *self, cumr_counted_pool *pool, bool trims) {
    cumr_scope scope;
    cuuint64_t reserved;
    if (pool->pauses || cumr_driver_is_down || cumr_scope_enter(&scope, NULL) != CUMR_OK)
        return false;
    if (trims) cumr_driver.pool_trim(pool->handle, 0);
    bool has_answer =
        cumr_driver.pool_get_attribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                       &reserved) == CUDA_SUCCESS;
    if (has_answer) count_pool(self, pool, reserved);
    cumr_scope_leave(&scope, CUMR_OK);
    return has_answer;
}

static void ask_pools(account *self) {
    for (cumr_counted_pool *pool = self->pools; pool; pool = pool->next)
        ask_pool(self, pool, false);
}

static size_t left_of(const account *self, size_t limit) {
    return limit > taken(self) ? limit - taken(self) : 0;
}

/* 0 if the pool is paused or the driver does not answer. */
static size_t idle_in(const cumr_counted_pool *pool) {
    cuuint64_t used;
    bool is_known =
        !pool->pauses &&
        CUMR_IN_SCOPE(NULL, CUMR_DRIVER(pool_get_attribute, pool->handle,
                                        CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used)) == CUMR_OK;
    return is_known ? cumr_less(pool->reserved, used) : 0;
}

static size_t make_room(account *self, size_t limit, size_t wanted) {
    if (limit == CUMR_NO_LIMIT) return SIZE_MAX;
    ask_pools(self);
    for (cumr_counted_pool *pool = self->pools; pool; pool = pool->next)
        if (pool->reserved && wanted <= limit && left_of(self, limit) < wanted)
            ask_pool(self, pool, true);
    return left_of(self, limit);
}

/* What the process's own limit refuses is not asked of the group. */
size_t cumr_footprint_room(int device, size_t wanted) {
    account *self = lock_account(device);
    size_t room = make_room(self, cumr_footprint_limit(device), wanted);
    if (cumr_is_member)
        room = cumr_min(room, cumr_member_room(device, taken(self), wanted <= room ? wanted : 0));
    unlock(self);
    return room;
}

bool cumr_footprint_is_bound(int device) {
    return cumr_footprint_limit(device) != CUMR_NO_LIMIT ||
           atomic_load_explicit(&cumr_is_member, memory_order_relaxed);
}

void cumr_footprint_trim_pools(int device) {
    account *self = lock_if_used(device);
    if (!self) return;
    ask_pools(self);
    for (cumr_counted_pool *pool = self->pools; pool; pool = pool->next)
        if (idle_in(pool)) ask_pool(self, pool, true);
    unlock(self);
}

size_t cumr_footprint_idle_in_pools(int device) {
    size_t idle = 0;
    account *self = lock_if_used(device);
    for (cumr_counted_pool *pool = self ? self->pools : NULL; pool; pool = pool->next)
        idle += idle_in(pool);
    if (self) unlock(self);
    return idle;
}

cumr_status cumr_footprint_name_limit(int device) {
    size_t limit = cumr_footprint_limit(device);
    if (cumr_is_member) cumr_member_explain(device);
    if (limit == CUMR_NO_LIMIT) return CUMR_ERROR_OUT_OF_MEMORY;
    account *self = lock_account(device);
    size_t held = taken(self);
    unlock(self);
    return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY,
                     "%s; the process's limit on this device is %zu bytes (%s), and it holds %s",
                     cumr_last_error(), limit, cumr_format_size(limit).text,
                     cumr_format_size(held).text);
}

static bool claim(const account *self, size_t bytes) {
    return !cumr_is_member || cumr_member_claim(device_of(self), taken(self), bytes);
}

cumr_status cumr_footprint_precharge(int device, size_t bytes) {
    CUMR_TRY(cumr_member_use(device));
    account *self = lock_account(device);
    bool fits = !bytes || (bytes <= make_room(self, cumr_footprint_limit(device), bytes) &&
                           claim(self, bytes));
    if (fits) self->precharged += bytes;
    unlock(self);
    if (fits) return CUMR_OK;
    cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, "out of memory: cannot take %zu bytes of device %d",
                   bytes, device);
    return cumr_footprint_name_limit(device);
}

bool cumr_footprint_precharge_if_ample(int device, size_t bytes) {
    if (!(cumr_devices_in_use >> device & 1)) return false;
    account *self = lock_account(device);
    bool fits = bytes <= left_of(self, cumr_footprint_limit(device)) && claim(self, bytes);
    if (fits) self->precharged += bytes;
    unlock(self);
    return fits;
}

void cumr_footprint_adjust(int device, int64_t bytes) {
    account *self = lock_account(device);
    record(self, CUMR_LARGE, bytes, 0);
    unlock(self);
}

void cumr_footprint_keep(int device, cumr_size_class size_class, size_t bytes) {
    account *self = lock_account(device);
    CUMR_ASSERT(self->precharged >= bytes);
    self->precharged -= bytes;
    record(self, size_class, (int64_t)bytes, 1);
    unlock(self);
}

void cumr_footprint_cancel(int device, size_t bytes) {
    account *self = lock_account(device);
    CUMR_ASSERT(self->precharged >= bytes);
    self->precharged -= bytes;
    unlock(self);
}

void cumr_footprint_move(int device, cumr_size_class from, cumr_size_class to, size_t bytes) {
    account *self = lock_account(device);
    shift_class(self, from, -(int64_t)bytes, -1);
    shift_class(self, to, (int64_t)bytes, 1);
    unlock(self);
}

cumr_status cumr_footprint_charge(int device, cumr_size_class size_class, size_t bytes) {
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_footprint_precharge(device, bytes));
    cumr_footprint_keep(device, size_class, bytes);
    return CUMR_OK;
}

void cumr_footprint_refund(int device, cumr_size_class size_class, size_t bytes) {
    account *self = lock_if_used(device);
    if (!self) return;
    record(self, size_class, -(int64_t)bytes, -1);
    unlock(self);
}

/* With the pools' figures up to date. */
static account *lock_current(int device) {
    account *self = lock_if_used(device);
    if (self) ask_pools(self);
    return self;
}

/* From here on the pools' growth is seen as it happens. */
void cumr_footprint_set_limit(int device, size_t bytes) {
    cumr_footprint_inverted_limits[device] = ~bytes;
    account *self = lock_current(device);
    if (self) unlock(self);
}

void cumr_footprint_read(int device, cumr_footprint *footprint) {
    account *self = lock_current(device);
    *footprint = self ? self->figures : (cumr_footprint){0};
    footprint->limit = cumr_footprint_limit(device);
    if (self) unlock(self);
}

static void reset_gauge(cumr_gauge *gauge, bool is_peak) {
    if (is_peak) gauge->peak = gauge->current;
    else gauge->added = gauge->removed = 0;
}

static void reset(int device, bool is_peaks) {
    account *self = lock_current(device);
    if (!self) return;
    for (int i = 0; i < CUMR_SIZE_CLASSES; i++) {
        reset_gauge(&self->figures.bytes[i], is_peaks);
        reset_gauge(&self->figures.count[i], is_peaks);
    }
    unlock(self);
}

void cumr_footprint_reset_peaks(int device) {
    reset(device, true);
}

void cumr_footprint_reset_totals(int device) {
    reset(device, false);
}

cumr_status cumr_footprint_add_pool(int device, CUmemoryPool handle, cumr_counted_pool **pool) {
    account *self = lock_account(device);
    cumr_counted_pool **link = &self->pools;
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    if (!*link) {
        *link = malloc(sizeof **link);
        if (*link) **link = (cumr_counted_pool){.device = device, .handle = handle};
    }
    *pool = *link;
    if (*pool) (*pool)->references++;
    unlock(self);
    return *pool ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

void cumr_footprint_remove_pool(cumr_counted_pool **pool) {
    if (!*pool) return;
    account *self = lock_account((*pool)->device);
    if (--(*pool)->references == 0) {
        cumr_counted_pool **link = &self->pools;
        while (*link != *pool) link = &(*link)->next;
        *link = (*pool)->next;
        count_pool(self, *pool, 0);
        free(*pool);
    }
    *pool = NULL;
    unlock(self);
}

size_t cumr_footprint_leave_pool(cumr_counted_pool **pool) {
    account *self = lock_account((*pool)->device);
    size_t reserved = (*pool)->reserved;
    (*pool)->reserved = 0;
    unlock(self);
    cumr_footprint_remove_pool(pool);
    return reserved;
}

void cumr_footprint_pause_pool(cumr_counted_pool *pool) {
    account *self = lock_account(pool->device);
    ask_pool(self, pool, false);
    pool->pauses++;
    unlock(self);
}

static void settle(account *self, cumr_counted_pool *pool, size_t precharged, bool has_grown) {
    self->precharged -= precharged;
    if (!ask_pool(self, pool, false) && has_grown)
        count_pool(self, pool, pool->reserved + precharged);
    unlock(self);
}

void cumr_footprint_resume_pool(cumr_counted_pool *pool, size_t precharged, bool has_grown) {
    account *self = lock_account(pool->device);
    pool->pauses--;
    settle(self, pool, precharged, has_grown);
}

void cumr_footprint_settle_pool(cumr_counted_pool *pool, size_t precharged, bool has_grown) {
    settle(lock_account(pool->device), pool, precharged, has_grown);
}
