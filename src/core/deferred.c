#include "core/deferred.h"

_Atomic(cumr_deferred *) cumr_deferred_list;

void cumr_deferred_add(cumr_deferred *deferred) {
    deferred->next = cumr_deferred_list;
    while (!atomic_compare_exchange_weak(&cumr_deferred_list, &deferred->next, deferred)) {
    }
}

void cumr_poll(void) {
    if (cumr_is_forked) return;
    for (cumr_deferred *next = atomic_exchange(&cumr_deferred_list, NULL); next;) {
        cumr_deferred *deferred = next;
        next = deferred->next;
        deferred->retry(deferred);
    }
}
