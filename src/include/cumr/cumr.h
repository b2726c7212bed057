/* Everything in cumr that works without Lua. It includes all the other headers but policy.h,
 * binding.h and plugin.h.
 *
 * These conventions hold for every function, unless its description says otherwise:
 * - It returns CUMR_OK or an error. After an error, cumr_last_error gives the cause in words, and
 *   the outputs are NULL or zero.
 * - Any thread may call it. It needs no current CUDA context, and leaves the current one as it was.
 *   cumr works in each device's primary context, which it keeps for the life of the process.
 * - An object that it returns through a pointer argument is a new reference, which the caller must
 *   release.
 * - Passing NULL for a required argument fails with CUMR_ERROR_INVALID_ARGUMENT.
 * - A struct that begins with `struct_size` must have that field set to `sizeof` the struct, so
 *   that later versions can add fields. In options, any other field that is left zero gets its
 *   default.
 * - In a child process that was forked after cumr's first use, releases do nothing and all other
 *   calls are refused. */
#ifndef CUMR_CUMR_H
#define CUMR_CUMR_H

#include <cumr/buffer.h>
#include <cumr/device.h>
#include <cumr/dlpack.h>
#include <cumr/faults.h>
#include <cumr/graph.h>
#include <cumr/group.h>
#include <cumr/ipc.h>
#include <cumr/managed.h>
#include <cumr/memory.h>
#include <cumr/pool.h>
#include <cumr/quota.h>
#include <cumr/resource.h>
#include <cumr/sim.h>
#include <cumr/sleep.h>
#include <cumr/stats.h>
#include <cumr/status.h>
#include <cumr/tag.h>
#include <cumr/trace.h>
#include <cumr/virtual.h>

#endif
