/* A wake, which asks for room as an allocation does. */
#pragma once

#include "core/sleep/sleeper.h"

/* The side has its tag, and gets the bytes that woke. victim may be CUMR_NO_TAG. */
cumr_status cumr_wake_tag(cumr_resource *mr, cumr_side *side, cumr_tag_id victim);
