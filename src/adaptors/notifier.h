/* What Watcher and Levels share: they gather news in C, and their script fetches it when it can. */
#pragma once

#include "adaptors/adaptor.h"

typedef struct {
    cumr_resource base;
    atomic_bool is_pinned;  /* by a reference, so that it does not end before its news is fetched */
    atomic_bool is_eager;   /* its script has let go of it, so any news may be its last */
    atomic_bool is_unheard; /* its script is gone */
} cumr_notifier;

static inline void cumr_notifier_pin(cumr_notifier *self) {
    if (!atomic_exchange(&self->is_pinned, true)) cumr_resource_ref(&self->base);
}

/* Before the news is fetched. The caller keeps the resource alive. */
static inline void cumr_notifier_unpin(cumr_notifier *self) {
    if (atomic_exchange(&self->is_pinned, false)) cumr_resource_unref(&self->base);
}

/* Has the script fetch the news, at once if that is safe. */
static inline cumr_notice cumr_notifier_tell(cumr_notifier *self, bool may_wait) {
    cumr_hooks *hooks = self->base.hooks;
    cumr_notifier_pin(self);
    cumr_notice notice = hooks->functions->notify(hooks, may_wait ? CUMR_NOTIFY_WAITS : 0);
    if (notice != CUMR_NOTICE_UNHEARD) return notice;
    self->is_unheard = true;
    cumr_notifier_unpin(self);
    return notice;
}
