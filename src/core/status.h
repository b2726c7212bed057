/* Reports after a device has faulted, when each would only repeat the first. */
#ifndef CUMR_CORE_STATUS_H
#define CUMR_CORE_STATUS_H

#include "core/base.h"

/* Only its first call has an effect. */
void cumr_report_only_once_more(void);

/* For a report that does not go through cumr_report. False if it is to be dropped. */
CUMR_INTERNAL bool cumr_report_claim_turn(void);

#endif
