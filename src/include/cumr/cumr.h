/* cumr's core: everything that works without Lua.
 *
 * Unless a declaration says otherwise:
 * - any thread may call it, with or without a current CUDA context, which it leaves as it was;
 * - a failure leaves its outputs NULL or zero and its cause in cumr_last_error();
 * - a required argument that is NULL is an INVALID_ARGUMENT;
 * - in a child forked after the first use, releases do nothing and the rest is refused;
 * - an object returned through a pointer argument is a new reference, which the caller releases;
 * - a struct that begins with struct_size needs it set to sizeof the struct, and zero in any other
 *   field means the default. */
#ifndef CUMR_CUMR_H
#define CUMR_CUMR_H

#include <cumr/buffer.h>
#include <cumr/device.h>
#include <cumr/dlpack.h>
#include <cumr/faults.h>
#include <cumr/graph.h>
#include <cumr/ipc.h>
#include <cumr/managed.h>
#include <cumr/memory.h>
#include <cumr/pool.h>
#include <cumr/quota.h>
#include <cumr/resource.h>
#include <cumr/sim.h>
#include <cumr/stats.h>
#include <cumr/status.h>
#include <cumr/tag.h>
#include <cumr/trace.h>
#include <cumr/virtual.h>

#endif
