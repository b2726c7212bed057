#include "core/idle.h"

#include "core/thread.h"

static _Atomic(bool (*)(int device)) reclaimer;

void cumr_idle_set_reclaimer(bool (*reclaim)(int device)) {
    reclaimer = reclaim;
}

bool cumr_idle_reclaim(int device) {
    bool (*reclaim)(int) = reclaimer;
    if (!reclaim || device == CUMR_NO_DEVICE || cumr_is_forked) return false;
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    bool has_released = reclaim(device);
    cumr_error_restore(&error);
    return has_released;
}
