/* The driver's stream-ordered pools, of device, pinned and managed memory. */
#pragma once

#include "core/device/charges.h"
#include "core/stream/deferred.h"
#include "resources/ipc/descriptor.h"
#include "resources/pool/interface.h"
#include "resources/source/source.h"

typedef enum { POOL_DEVICE, POOL_PINNED, POOL_MANAGED, POOL_KINDS } pool_kind;

enum { POOL_KNOWN_STREAMS = 32 };

#define POOL_GRANULARITY ((size_t)32 << 20)

typedef struct {
    cumr_resource base;
    cumr_pool_facts facts;
    pool_kind kind;
    size_t max_size;            /* 0 for none */
    cumr_counted_pool *counted; /* of device memory that is not another process's */
    unsigned char id[CUMR_IPC_ID_SIZE];
    /* These three are under the sharing lock. */
    bool has_device_peers; /* it is ready, and gets each peer that its device does */
    uint64_t peers;        /* that cumr let in, and has to put out again */
    size_t imports;        /* by it and by twins that have ended; each takes a destroy */

    _Atomic(CUstream) frees; /* of a pool that others can reach: it waits for each */
    /* Tokens and own streams that had frees. One may push out another. */
    _Atomic(CUstream) freed_on[POOL_KNOWN_STREAMS];
    atomic_uintptr_t last_freed_on; /* inverted, so that 0 is none and not the default stream */
    cumr_deferred deferred;         /* its end, while a capture is in the way */
} pool;

/* pool.c */
extern const cumr_resource_ops pool_ops[POOL_KINDS];
cumr_status pool_check(const cumr_resource *mr); /* fails unless it is a pool */

/* The driver can crash if pools are exported, imported and destroyed at the same time. */
extern pthread_mutex_t pool_sharing_lock;

/* This and the rest, but for pool_end, run inside a scope with the pool's context. */
cumr_status pool_track_frees(pool *self);

/* end.c */
void pool_end(cumr_resource *mr);

/* peers.c. The last two need the sharing lock. */
cumr_status pool_set_access(const pool *self, int device, bool is_granted);
cumr_status pool_admit_device_peers(pool *self);
cumr_status pool_revoke_peers(pool *self);
bool pool_leave_to_twin(pool *self); /* false if it has none */

/* sharing.c */
extern const cumr_resource_ops pool_mapped_ops[POOL_MANAGED];
cumr_status pool_map(pool *self, const cumr_ipc_descriptor *descriptor);
cumr_status pool_export(cumr_resource *mr, const cumr_block *block, uintptr_t ptr, size_t size,
                        cumr_ipc_descriptor **descriptor);
cumr_status pool_refuse_import(cumr_resource *mr, cumr_block *block,
                               const cumr_ipc_descriptor *descriptor);
cumr_status pool_refuse_mapped(const char *action);
