/* What a run's rows, tokens and options may be, so that a plugin need check none of them. */
#ifndef HEXLING_RUN_CHECK_H
#define HEXLING_RUN_CHECK_H

#include "plugin.h"

#define HX_MAX_SLOTS 1024

/* The run's arrays must already agree on the number of rows. Gives the reason to `hx_fail`. */
bool hx_check_run(const hx_run *run, const hx_session *session, const hx_capabilities *offered, bool wants_hidden);

#endif
