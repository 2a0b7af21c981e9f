#include "choice.h"

#include "kernels/layout.h"

#define WORD_BYTES sizeof(float)
#define PEAK_WORDS 3 /* chunk_peak in choice.cl */

bool choice_reserve(const hx_layer *head, uint32_t rows) {
  const uint64_t chunks = divide_up(head->output_width, CHOICE_CHUNK), column_bytes = rows * WORD_BYTES;
  return buffer_reserve(&work.peaks, chunks * PEAK_WORDS * column_bytes, "the top-k logits") &&
         buffer_reserve(&work.top_values, (MAX_TOP_K + 1) * column_bytes, "the top-k logits") &&
         buffer_reserve(&work.top_ids, MAX_TOP_K * column_bytes, "the top-k logits");
}

bool choice_enqueue(const hx_run *run, const hx_layer *head, uint32_t link) {
  const buffer *logits = value_buffer(head, head->output);
  const uint32_t rows = run->output_count, width = head->output_width, chunks = divide_up(width, CHOICE_CHUNK);
  const grid each_chunk = {chunks, rows, 1}, each_row = {rows, 1, 1};
  return LAUNCH(kernel_named("chunk_peaks"), each_chunk, MEM(logits), MEM(&work.peaks), U32(width), U32(chunks)) &&
         LAUNCH(kernel_named("choose"), each_row, MEM(logits), MEM(&work.peaks), MEM(&work.top_values),
                MEM(&work.top_ids), U32(width), U32(chunks), U32(run->top_k), U32(link));
}

bool choice_feed_back(const hx_run *run, const hx_layer *head, uint32_t link, const buffer *table) {
  const hx_op *product = &head->ops[head->op_count - 1];
  const uint32_t width = product->matmul.weight.columns, last = run->rows - 1;
  return LAUNCH(kernel_named("feed_back"), lanes_for(width, 1), MEM(value_buffer(head, product->matmul.input)),
                MEM(&work.residual), MEM(&work.top_ids), MEM(table), U32(width), U32(link), U32(run->slots[last]),
                U32(run->positions[last] + link + 1));
}

bool choice_read(const hx_run *run) {
  const size_t rows = run->output_count + run->chain;
  return buffer_read(&work.top_values, 0, rows * WORD_BYTES * (run->top_k + 1), run->output) &&
         buffer_read(&work.top_ids, 0, rows * WORD_BYTES * run->top_k, run->ids);
}
