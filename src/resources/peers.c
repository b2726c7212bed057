/* Opening all of a device's memory to another. The driver has a way for each kind of memory. */
#include "resources/peers.h"

#include "resources/pages/pages.h"
#include "resources/pool/interface.h"
#include "resources/source/source.h"

/* The host may have done so already. */
static cumr_status open_plain_memory(const cumr_context *owner) {
    CUresult result = cumr_driver.context_enable_peer(owner->handle, 0);
    if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return CUMR_OK;
    return cumr_driver_check(result, cumr_driver_name_context_enable_peer);
}

/* A pool that is made in between finds the peer among those of the mappings. */
static cumr_status open_mappings_and_pools(const cumr_context *owner, int peer) {
    if (!(cumr_mapping_peers(owner->ordinal) >> peer & 1))
        CUMR_TRY(cumr_mapping_add_peer(owner->ordinal, peer));
    return cumr_pools_add_peer(owner, peer);
}

static cumr_status open_memory(int device, int peer, bool opens_plain) {
    cumr_context *owner, *user;
    uint64_t others;
    CUMR_TRY(cumr_context_get(device, &owner));
    CUMR_TRY(cumr_source_peers(owner, &peer, 1, true, &others));
    if (!others) return CUMR_OK;
    CUMR_TRY(cumr_context_get(peer, &user));
    if (opens_plain) CUMR_TRY(CUMR_IN_SCOPE(user, open_plain_memory(owner)));
    return CUMR_IN_SCOPE(owner, open_mappings_and_pools(owner, peer));
}

cumr_status cumr_device_enable_peer_access(int device, int peer) {
    return open_memory(device, peer, true);
}

cumr_status cumr_device_open_to_peer(int device, int peer) {
    return open_memory(device, peer, false);
}
