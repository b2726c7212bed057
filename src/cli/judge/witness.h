/* Stands between cumr and the driver, and so knows which addresses have memory, and which streams
 * have waited for which. It asks the driver nothing, and holds no stream back. Only one thread may
 * call the driver while it is there. */
#pragma once

#include "cli/base/ranges.h"
#include "driver/driver.h"

/* After the back end has loaded. on_change hears of addresses that get or lose their memory. */
void witness_start(void (*on_change)(uint64_t start, uint64_t end));
void witness_end(void);

/* A moment in a stream's work. */
typedef struct {
    uint64_t stream, time;
} witness_mark;

/* As if a kernel had been queued there now. */
witness_mark witness_note_use(CUstream stream);

/* Whether work that is queued on the stream now comes after the mark. */
bool witness_is_ordered(witness_mark mark, CUstream stream);

bool witness_is_backed(uint64_t start, uint64_t end);
const range_set *witness_backed(void);

extern uint64_t witness_changes; /* counts the calls of on_change */
