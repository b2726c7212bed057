#pragma once

#include <cumr/status.h>

/* As cumr_device_enable_peer_access, for cumr's mappings and pools alone. It leaves the contexts as
 * they are, for a host that enables access between them itself. */
cumr_status cumr_device_open_to_peer(int device, int peer);
