/* The calls that compute, each a single trip to the DSP, and the three buffers that all layers share for them. */
#ifndef HTP_STEP_H
#define HTP_STEP_H

#include "../dsp/program.h"
#include "plugin.h"

/* Makes room for this layer's runs, so that none of them has to map anything. */
bool step_prepare(const hx_layer *layer, const hx_session *session);

bool step_run(const hx_run *run, const hx_session *session, htp_vote vote);
bool step_copy(hx_layer *const *layers, uint32_t layer_count, uint32_t from, uint32_t to, uint32_t length,
               htp_vote vote);

/* For when the last layer has gone. */
bool step_release(void);

/* What a sequence uses of an op's slot: the start of each KV head's tiles, or all of a recurrent state. */
typedef struct {
  uint32_t count, vectors;
} state_parts;

state_parts used_parts(const htp_op *op, uint32_t length);

/* Of each KV head. A ring that has gone round uses all. */
uint32_t used_tiles(const htp_op *op, uint32_t length);

/* Has the DSP copy those parts to or from `packed`, where they lie end to end. */
bool step_transfer(const htp_op *op, uint32_t slot, state_parts parts, htp_address packed, bool from_slot,
                   htp_vote vote);

#endif
