/* The two calls that compute: a run of a split's layers, and copies of state between slots. */
#ifndef HTP_SPLIT_H
#define HTP_SPLIT_H

#include "protocol.h"
#include "vtcm.h"

htp_status run_split(const htp_run *run, uint32_t sequence, vtcm_grant vtcm);
htp_status copy_spans(htp_address inbox, uint32_t span_count, uint32_t sequence);

/* `operation` is QURT_CACHE_FLUSH or QURT_CACHE_INVALIDATE. */
htp_status maintain_cache(htp_address address, uint32_t bytes, unsigned operation);

#endif
