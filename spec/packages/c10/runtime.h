/* The few calls of CUDA's runtime that c10 and the allocator make, over the simulator. A program
 * that links them takes precedence over the real runtime. */
#ifndef CUMR_SPEC_C10_RUNTIME_H
#define CUMR_SPEC_C10_RUNTIME_H

#include <cuda_runtime_api.h>

#include <string>
#include <vector>

constexpr int device_count = 3;

/* The calls that a test wants to see, such as "peer copy". */
extern std::vector<std::string> runtime_calls;

/* Whether a kernel on that device could write there. */
bool can_write(int device, void *ptr, size_t size);

#endif
