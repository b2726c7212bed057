#include "cli/check/lag.h"

#include "core/device/backend.h"

enum { MOST_VAIN_QUESTIONS = 16 };

static cumr_driver_table next;
static cumr_stream *const *held;
static size_t held_count, vain_questions;

cumr_status lag_resume_all(void) {
    for (size_t i = 0; i < held_count; i++)
        CUMR_TRY(cumr_sim_resume(0, cumr_stream_handle(held[i])));
    return CUMR_OK;
}

static CUresult note(CUresult answer) {
    if (answer == CUDA_ERROR_NOT_READY && ++vain_questions >= MOST_VAIN_QUESTIONS)
        CUMR_KEEPING_ERROR(lag_resume_all());
    return answer;
}

static CUresult event_query(CUevent event) {
    return note(next.event_query(event));
}

static CUresult stream_query(CUstream stream) {
    return note(next.stream_query(stream));
}

void lag_start(cumr_stream *const *streams, size_t count) {
    held = streams;
    held_count = count;
    next = cumr_driver;
    cumr_driver.event_query = event_query;
    cumr_driver.stream_query = stream_query;
}

void lag_begin_step(void) {
    vain_questions = 0;
}
