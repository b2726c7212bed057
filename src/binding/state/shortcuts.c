#include "binding/state/shortcuts.h"

#include <string.h>

void cumr_shortcuts_drop(cumr_shortcuts *self) {
    if (!self->has_any) return;
    memset(self->resources, 0, sizeof self->resources);
    memset(self->streams, 0, sizeof self->streams);
    self->has_any = self->is_stale = self->is_busy;
    if (self->is_busy) return;
    lua_settop(self->L, 0);
    lua_settop(self->L, CUMR_SHORTCUT_PLACES);
}
