/* A group's figures, for the program and for its errors. */
#include "core/base/thread.h"
#include "core/base/values.h"
#include "core/device/charges.h"
#include "core/device/member.h"

#include <cumr/group.h>

#include <stdio.h>

static cumr_status read_usage(int device, cumr_group_view *view, cumr_group_usage *usage) {
    cumr_group_terms terms;
    cumr_footprint footprint;
    size_t room;
    bool is_guest = cumr_member_terms(&terms);
    cumr_footprint_read(device, &footprint); /* it tells the group what the pools have now */
    CUMR_TRY(cumr_member_look(device, view, &room));
    snprintf(usage->name, sizeof usage->name, "%s", terms.name);
    usage->budget = view->budget;
    usage->held_bytes = view->held;
    usage->own_bytes = cumr_member_held[device];
    usage->member_count = view->count;
    if (is_guest && view->budget != CUMR_NO_LIMIT) room = cumr_less(view->budget, view->held);
    usage->available_bytes =
        terms.cap == CUMR_NO_LIMIT ? room : cumr_min(room, cumr_less(terms.cap, usage->own_bytes));
    return CUMR_OK;
}

cumr_status cumr_group_get_usage(int device, cumr_group_usage *usage) {
    cumr_group_usage own = {0};
    size_t total;
    CUMR_REQUIRE(usage);
    CUMR_TRY(cumr_write_struct("usage", &own, sizeof own, usage));
    CUMR_TRY(cumr_device_total_memory(device, &total));
    CUMR_TRY(cumr_member_use(device));
    if (!cumr_is_member) return CUMR_OK;
    cumr_group_view *view = malloc(sizeof *view);
    cumr_status status = view ? read_usage(device, view, &own) : CUMR_NO_HOST_MEMORY();
    free(view);
    return status == CUMR_OK ? cumr_write_struct("usage", &own, sizeof own, usage) : status;
}

static void describe(const cumr_group_view *view, char *text, size_t size) {
    cumr_group_terms terms;
    char cap[96] = "", budget[64] = "no budget", holders[CUMR_ERROR_SIZE / 2];
    cumr_member_terms(&terms);
    if (terms.cap != CUMR_NO_LIMIT)
        snprintf(cap, sizeof cap, " and a cap of %s for this process",
                 cumr_format_size(terms.cap).text);
    if (view->budget != CUMR_NO_LIMIT)
        snprintf(budget, sizeof budget, "a budget of %s", cumr_format_size(view->budget).text);
    cumr_group_describe(view, holders, sizeof holders);
    snprintf(text, size, "group %s has %s%s: %s", terms.name, budget, cap, holders);
}

void cumr_member_explain(int device) {
    cumr_saved_error error;
    char text[CUMR_ERROR_SIZE];
    size_t room;
    cumr_group_view *view = malloc(sizeof *view);
    if (!view) return;
    cumr_error_set_aside(&error);
    if (cumr_member_look(device, view, &room) == CUMR_OK) describe(view, text, sizeof text);
    else snprintf(text, sizeof text, "%s", cumr_last_error());
    free(view);
    cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, "%s; %s", error.text, text);
}
