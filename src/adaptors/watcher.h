/* Watcher. It notes every allocation, release and failure, for its script to read in batches. */
#pragma once

#include "adaptors/events.h"
#include "adaptors/notifier.h"

typedef struct {
    cumr_notifier notifier;
    atomic_bool is_behind;   /* some thread's backlog may be too long */
    _Atomic int64_t give_up; /* when waiting for the script ends; 0 if nobody has begun to */
    cumr_events events;
} cumr_watcher;

/* Only a script can hear it. */
CUMR_INTERNAL cumr_status cumr_watcher_create(cumr_resource *upstream, cumr_resource **mr);
