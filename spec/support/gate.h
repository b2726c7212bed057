/* Holds a stream back on either back end, as a long kernel would. */
#ifndef CUMR_SPEC_GATE_H
#define CUMR_SPEC_GATE_H

#include <cumr/cumr.h>

/* On a GPU a gate opens by itself after this long, so that a wrong wait fails and does not hang. */
enum { GATE_PATIENCE_SECONDS = 3 };

typedef struct gate gate;

/* For a stream of device 0. NULL if the stream cannot be held. */
gate *gate_hold(cumr_cuda_stream stream);

/* Lets the stream go on, and frees the gate. False if the stream had to be let go earlier, which
 * means that the host waited for it. Any thread may call it. */
bool gate_open(gate *self);

bool gate_is_simulated(void);

#endif
