/*
 * How weights and a step's rows lie in device memory. Compiled both as C, for the host, and as OpenCL C.
 *
 * A cell is 32 consecutive weights of one row, and a stripe is 16 rows. Cells are ordered [stripe][unit][row], where a
 * unit is a run of 32 columns, so neighbouring lanes read neighbouring addresses and a stripe is one stream. A matrix
 * is four planes in that order, one after the other:
 *
 *   codes   16-byte vectors, [stripe][unit][vector][row]: the low 4 bits of each weight, or all of a wider one
 *   high    the fifth and sixth bits
 *   scales  a half (two with a minimum), or the small integer scales of a K-quant
 *   supers  the two halves that 8 cells of a K-quant share, [stripe][unit / 8][row]
 *
 * Codes are unsigned, because Qualcomm's dot product wants one such operand. Zero points become offsets.
 */
#ifndef HEXLING_OPENCL_LAYOUT_H
#define HEXLING_OPENCL_LAYOUT_H

#define UNIT 32
#define STRIPE 16
#define SUPER_UNITS 8

#define IS_FLOAT(type) ((type) == HX_F32 || (type) == HX_F16 || (type) == HX_BF16)
#define HAS_SUPERS(type) ((type) == HX_Q4_K || (type) == HX_Q5_K || (type) == HX_Q6_K || (type) == HX_IQ4_XS)

/* A cell's part of each plane. */
#define CODE_VECTORS(type) ((type) == HX_F32 ? 8 : IS_FLOAT(type) ? 4 : (type) == HX_Q8_0 ? 2 : 1)
#define HIGH_WORDS(type) ((type) == HX_Q6_K ? 2 : (type) == HX_Q5_0 || (type) == HX_Q5_1 || (type) == HX_Q5_K ? 1 : 0)
#define SCALE_BYTES(type) \
  (IS_FLOAT(type) ? 0 : (type) == HX_IQ4_XS ? 1 : (type) == HX_Q4_1 || (type) == HX_Q5_1 ? 4 : 2)

/* Where each plane starts, in 16-byte vectors. `cells` is a multiple of STRIPE. */
#define HIGH_PLANE(type, cells) ((cells) * CODE_VECTORS(type))
#define SCALE_PLANE(type, cells) (HIGH_PLANE(type, cells) + (cells) / 4 * HIGH_WORDS(type))
#define SUPER_PLANE(type, cells) (SCALE_PLANE(type, cells) + (cells) / 16 * SCALE_BYTES(type))
#define MATRIX_VECTORS(type, cells) (SUPER_PLANE(type, cells) + (HAS_SUPERS(type) ? (cells) / (4 * SUPER_UNITS) : 0))

/* Indices within a plane. */
#define CELL(units, row, unit) (((row) / STRIPE * (units) + (unit)) * STRIPE + (row) % STRIPE)
#define CODE_VECTOR(type, cell, vector) CELL(CODE_VECTORS(type), cell, vector)
#define SUPER_CELL(cell) ((cell) / (STRIPE * SUPER_UNITS) * STRIPE + (cell) % STRIPE)

/* A step's table has one entry per row. A span is the run of rows that belong to one slot. */
typedef struct {
  int slot, position, token;
  int source;                /* in the table of requested rows: the row's place in the whole step */
  int span_first, span_rows; /* entry i also describes span i */
  int span_speculative;      /* of its rows, at the end */
  int coordinates[3];
} step_row;

/*
 * A recurrent state stays where it was before a span's speculative rows, and a replay log keeps what they would do to
 * it. The next span first replays those that lie before its own position. A log's mark is the position of its first
 * row, or 0 when it is empty.
 */
#define REPLAY_ROWS 7

/* A channel's part of a slot's replay log, in words: its mark, then its inputs. */
#define CONV_LOG_WORDS (1 + REPLAY_ROWS)

/* A head's part: a mark for each work-group (they are fewer than `size`), then two pages of entries. */
#define DELTA_ENTRY_WORDS(size) (2 * (size) + 1)
#define DELTA_LOG_WORDS(size) ((size) + 2 * REPLAY_ROWS * DELTA_ENTRY_WORDS(size))

/*
 * An int8 record holds one position's keys or values, or one row's queries: each head's codes, then a float step for
 * each head. A head is padded with zeros, multiplied by a Hadamard matrix, which spreads its few large channels over all
 * of them, and rounded. A value is (code - 128) x step. Multiplying twice by the matrix multiplies by its order.
 */
#define PADDED_HEAD(head_size) (((head_size) + 15) / 16 * 16)
#define HADAMARD_ORDER(width) ((width) & (~(width) + 1))
#define STEP_WORD(heads, head_size, head) ((heads) * (PADDED_HEAD(head_size) / 4) + (head))
#define RECORD_WORDS(heads, head_size) STEP_WORD(heads, head_size, ((heads) + 3) / 4 * 4)

/* From the bits of a float that is not negative. With 8 significant bits, a step survives being saved in halves. */
#define SHORT_STEP_BITS(bits) (((bits) + 0x8000) & 0xffff0000)

/* The top-k values of a row are found through the peaks of chunks of this many. */
#define CHOICE_CHUNK 1024

#endif
