/* Streams that are held back, as by long kernels. Those end too, so the streams go on once a policy
 * keeps asking about them. A process has one such set. */
#pragma once

#include <cumr/cumr.h>

/* After the back end has loaded. The list must last. */
void lag_start(cumr_stream *const *streams, size_t count);

/* Only the questions within one step count. */
void lag_begin_step(void);

cumr_status lag_resume_all(void);
