/* Converts one slot of an op's state between the DSP's layout (dsp/program.h) and the one that all back ends save. */
#ifndef HTP_STATE_H
#define HTP_STATE_H

#include "../dsp/protocol.h"
#include "plugin.h"

bool save_state(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, void *bytes, htp_vote vote);
bool restore_state(hx_layer *layer, uint32_t op_index, uint32_t slot, uint32_t length, const void *bytes,
                   htp_vote vote);

/* Once no layer is loaded. */
bool state_release(void);

#endif
