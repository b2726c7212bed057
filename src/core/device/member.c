#include "core/device/member.h"

#include "core/base/background.h"
#include "core/base/thread.h"
#include "core/base/values.h"

#include <cumr/device.h>
#include <cumr/group.h>

#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* Goes through the devices that have a bit in the set, as the variable device. */
#define FOR_EACH_DEVICE(set)                                                                       \
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)                                      \
        if ((set) >> device & 1)

_Atomic uint64_t cumr_devices_in_use;
atomic_bool cumr_is_member;
atomic_size_t cumr_member_held[CUMR_MAX_DEVICES];
void (*cumr_on_first_use)(void);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_group_terms terms;
static bool has_terms, is_guest;
static cumr_roster roster = CUMR_CLOSED_ROSTER;

/* Enough to make the state file again. */
static cumr_budget_word last_budget;
static uint64_t entered;
static struct {
    char uuid[CUMR_UUID_SIZE];
    size_t total;
    int column;
    cumr_budget_word last_budget;
} devices[CUMR_MAX_DEVICES];

static cumr_status unlock(cumr_status status) {
    pthread_mutex_unlock(&lock);
    return status;
}

/* The child has no mapping, and its descriptor would keep a dead parent's memory counted. */
static void let_go_in_child(void) {
    roster.file = NULL;
    cumr_roster_close(&roster);
    cumr_is_member = false;
}

static cumr_status open_roster(void) {
    static bool watches_for_fork;
    if (!watches_for_fork) watches_for_fork = pthread_atfork(NULL, NULL, let_go_in_child) == 0;
    if (!watches_for_fork) return CUMR_NO_HOST_MEMORY();
    cumr_roster_close(&roster);
    CUMR_TRY(cumr_roster_open(&roster, terms.name, true));
    if (last_budget) cumr_roster_restore_budget(&roster, CUMR_ANY_DEVICE, last_budget);
    return CUMR_OK;
}

static size_t own_share(void) {
    return is_guest ? 0 : terms.share;
}

static size_t own_bytes(int device) {
    return is_guest ? 0 : cumr_member_held[device];
}

static cumr_status find_column(int device) {
    return cumr_roster_column(&roster, devices[device].uuid, devices[device].total,
                              &devices[device].column);
}

/* What it has stays its own, whatever the budget is by now. */
static cumr_status restore(int device) {
    CUMR_TRY(find_column(device));
    cumr_roster_set_share(&roster, devices[device].column, own_share());
    cumr_roster_hold(&roster, devices[device].column, own_bytes(device));
    return CUMR_OK;
}

/* Makes the roster fit to use, with a slot if the process has entered a device. */
static cumr_status prepare(void) {
    bool is_removed = !roster.file;
    if (roster.file) CUMR_TRY(cumr_roster_check(&roster, &is_removed));
    if (is_removed) CUMR_TRY(open_roster());
    if (entered && !cumr_roster_has_joined(&roster)) {
        CUMR_TRY(cumr_roster_join(&roster, is_guest));
        bool is_as_before =
            is_removed && cumr_roster_budget(&roster, CUMR_ANY_DEVICE) == last_budget;
        FOR_EACH_DEVICE(entered) {
            CUMR_TRY(restore(device));
            if (is_as_before)
                cumr_roster_restore_budget(&roster, devices[device].column,
                                           devices[device].last_budget);
        }
    }
    last_budget = cumr_roster_budget(&roster, CUMR_ANY_DEVICE);
    FOR_EACH_DEVICE(entered)
        devices[device].last_budget = cumr_roster_budget(&roster, devices[device].column);
    return CUMR_OK;
}

/* For a caller that can only say no. The error of the request that fails has the cause. */
static bool is_prepared(void) {
    bool is_fit;
    CUMR_KEEPING_ERROR(is_fit = *terms.name && prepare() == CUMR_OK);
    return is_fit;
}

static void part(void) {
    cumr_is_member = false;
    cumr_roster_close(&roster);
    entered = last_budget = 0;
}

/* Under `cumr run`, its engine counts all that the driver gives, with this copy's memory. */
static cumr_status decide_role(void) {
    const char *backend;
    CUMR_TRY(cumr_backend_name(&backend));
    is_guest = terms.is_of_job && !cumr_job_variables && strcmp(backend, "cuda") == 0;
    return CUMR_OK;
}

static cumr_status enter(int device) {
    CUMR_TRY(decide_role());
    CUMR_TRY(cumr_device_uuid(device, devices[device].uuid));
    CUMR_TRY(cumr_device_total_memory(device, &devices[device].total));
    CUMR_TRY(prepare());
    if (!entered) CUMR_TRY(cumr_roster_join(&roster, is_guest));
    CUMR_TRY(find_column(device));
    int column = devices[device].column;
    size_t held = own_bytes(device);
    CUMR_TRY(cumr_roster_ask_share(&roster, column, own_share()));
    if (held && !(entered >> device & 1) &&
        (held > terms.cap || !cumr_roster_claim(&roster, column, held)))
        return CUMR_FAIL(
            CUMR_ERROR_REFUSED,
            "this process holds %s of device %d already, and group %s allows it %s; "
            "join before the first allocation",
            cumr_format_size(held).text, device, terms.name,
            cumr_format_size(cumr_min(terms.cap, cumr_roster_allowance(&roster, column))).text);
    devices[device].last_budget = cumr_roster_budget(&roster, column);
    entered |= (uint64_t)1 << device;
    return CUMR_OK;
}

static cumr_status read_terms(void) {
    if (has_terms) return CUMR_OK;
    cumr_group_terms found = CUMR_USUAL_TERMS;
    if (!cumr_is_rehearsal) CUMR_TRY(cumr_group_read_variables(&found));
    terms = found;
    has_terms = true;
    return CUMR_OK;
}

static cumr_status first_use(int device) {
    CUMR_TRY(read_terms());
    cumr_status status = *terms.name ? enter(device) : CUMR_OK;
    if (status != CUMR_OK && !entered) part();
    CUMR_TRY(status);
    cumr_is_member = entered != 0;
    cumr_devices_in_use |= (uint64_t)1 << device;
    return CUMR_OK;
}

static cumr_status announce(cumr_status status) {
    if (status == CUMR_OK && cumr_devices_in_use && !cumr_is_rehearsal && cumr_on_first_use)
        CUMR_KEEPING_ERROR(cumr_on_first_use());
    return status;
}

CUMR_SLOW_PATH cumr_status cumr_member_first_use(int device) {
    CUMR_REFUSE_IF_FORKED();
    pthread_mutex_lock(&lock);
    return announce(unlock(first_use(device)));
}

static cumr_status enter_all(void) {
    CUMR_TRY(prepare());
    FOR_EACH_DEVICE(cumr_devices_in_use) CUMR_TRY(enter(device));
    return CUMR_OK;
}

static cumr_status join(const char *name, const cumr_group_options *options) {
    CUMR_TRY(read_terms());
    cumr_group_terms before = terms, wanted = terms;
    CUMR_TRY(cumr_group_parse_name("name", name, wanted.name));
    if (*before.name && strcmp(before.name, wanted.name) != 0)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "cannot join group %s: this process is in group %s", wanted.name,
                         before.name);
    if (options->wait_ms < CUMR_GROUP_NO_WAIT || options->wait_ms > CUMR_LONGEST_WAIT_MS)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the wait must be from 0 to %d seconds",
                         CUMR_LONGEST_WAIT_MS / 1000);
    if (before.is_of_job && (options->share || options->cap))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "cumr run has put this process in group %s; give it --share and --limit",
                         before.name);
    if (options->share) wanted.share = options->share;
    if (options->cap) wanted.cap = options->cap;
    if (options->wait_ms)
        wanted.wait = options->wait_ms < 0 ? 0 : options->wait_ms * INT64_C(1000000);
    CUMR_TRY(cumr_group_check_terms(&wanted));
    if (cumr_is_rehearsal) return CUMR_OK;
    terms = wanted;
    cumr_status status = enter_all();
    if (status != CUMR_OK) terms = before;
    if (!entered || !*terms.name) part();
    else if (status != CUMR_OK && is_prepared())
        FOR_EACH_DEVICE(entered) CUMR_KEEPING_ERROR(restore(device));
    cumr_is_member = entered != 0;
    return status;
}

cumr_status cumr_group_join(const char *name, const cumr_group_options *options) {
    cumr_group_options own;
    CUMR_REQUIRE(name);
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    pthread_mutex_lock(&lock);
    return announce(unlock(join(name, &own)));
}

cumr_status cumr_group_leave(void) {
    CUMR_REFUSE_IF_FORKED();
    if (cumr_group_variable("GROUP", true))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "cumr run has put this process in its group");
    pthread_mutex_lock(&lock);
    part();
    terms = CUMR_USUAL_TERMS;
    has_terms = true;
    return unlock(CUMR_OK);
}

/* The engine shows a guest the group's room as the device's free memory. */
static size_t room_of_guest(void) {
    size_t free_bytes, total;
    return cumr_driver.memory_get_info(&free_bytes, &total) == CUDA_SUCCESS ? free_bytes : SIZE_MAX;
}

static size_t room_among_others(int device, size_t held) {
    size_t allowance = cumr_roster_allowance(&roster, devices[device].column);
    return allowance == CUMR_NO_LIMIT ? allowance : cumr_less(allowance, held);
}

static void count_refusal(int device, size_t held, size_t wanted) {
    if (wanted <= cumr_less(terms.cap, held)) cumr_thread_note_group_refusal(device, held + wanted);
}

size_t cumr_member_room(int device, size_t held, size_t wanted) {
    size_t room = 0;
    pthread_mutex_lock(&lock);
    if (!entered) {
        room = SIZE_MAX;
    } else if (is_prepared()) {
        room = is_guest ? room_of_guest() : room_among_others(device, held);
        if (room < wanted && !is_guest && cumr_roster_reap(&roster))
            room = room_among_others(device, held);
        if (room < wanted) count_refusal(device, held, wanted);
        if (terms.cap != CUMR_NO_LIMIT) room = cumr_min(room, cumr_less(terms.cap, held));
    }
    pthread_mutex_unlock(&lock);
    return room;
}

bool cumr_member_claim(int device, size_t held, size_t bytes) {
    pthread_mutex_lock(&lock);
    bool fits = !entered;
    if (entered && bytes <= cumr_less(terms.cap, held) && is_prepared()) {
        fits = is_guest ? bytes <= room_of_guest()
                        : cumr_roster_claim(&roster, devices[device].column, held + bytes);
        if (fits) cumr_member_held[device] = held + bytes;
        else count_refusal(device, held, bytes);
    }
    pthread_mutex_unlock(&lock);
    return fits;
}

static bool has_entered(int device) {
    return entered >> device & 1 && is_prepared();
}

void cumr_member_publish(int device) {
    pthread_mutex_lock(&lock);
    if (has_entered(device)) cumr_roster_hold(&roster, devices[device].column, own_bytes(device));
    pthread_mutex_unlock(&lock);
}

static cumr_status look(int device, cumr_group_view *view, size_t *room) {
    if (!(entered >> device & 1))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "this process is in no group");
    CUMR_TRY(prepare());
    cumr_roster_reap(&roster);
    if (!cumr_roster_view(&roster, devices[device].column, view)) {
        CUMR_TRY(restore(device));
        cumr_roster_view(&roster, devices[device].column, view);
    }
    *room = is_guest ? SIZE_MAX : room_among_others(device, own_bytes(device));
    return CUMR_OK;
}

cumr_status cumr_member_look(int device, cumr_group_view *view, size_t *room) {
    pthread_mutex_lock(&lock);
    return unlock(look(device, view, room));
}

bool cumr_member_terms(cumr_group_terms *copy) {
    pthread_mutex_lock(&lock);
    *copy = entered ? terms : CUMR_USUAL_TERMS;
    bool answer = entered && is_guest;
    pthread_mutex_unlock(&lock);
    return answer;
}

uint64_t cumr_member_refresh(void) {
    uint64_t over = 0;
    pthread_mutex_lock(&lock);
    uint64_t due = entered && is_prepared() ? entered : 0;
    FOR_EACH_DEVICE(due) {
        if (restore(device) != CUMR_OK) continue;
        size_t held = own_bytes(device),
               most = cumr_roster_allowance(&roster, devices[device].column);
        if (held > most && cumr_roster_reap(&roster))
            most = cumr_roster_allowance(&roster, devices[device].column);
        if (held > cumr_min(most, terms.cap)) over |= (uint64_t)1 << device;
    }
    pthread_mutex_unlock(&lock);
    return over;
}

void cumr_member_narrow(const char *uuid, size_t held, size_t *total, size_t *free_bytes) {
    int column;
    pthread_mutex_lock(&lock);
    if (read_terms() == CUMR_OK && is_prepared() &&
        cumr_roster_column(&roster, uuid, *total, &column) == CUMR_OK) {
        cumr_budget_word own = cumr_roster_budget(&roster, column);
        size_t budget = cumr_budget_in_bytes(own ? own : last_budget, *total);
        cumr_roster_reap(&roster);
        *total = cumr_min(*total, cumr_min(budget, terms.cap));
        size_t most = cumr_min(*total, cumr_roster_allowance(&roster, column));
        *free_bytes = cumr_min(*free_bytes, cumr_less(most, held));
    }
    pthread_mutex_unlock(&lock);
}
