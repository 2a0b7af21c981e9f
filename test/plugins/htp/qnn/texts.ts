// Text unlike the calibration's, which has no Italian, no C and no table. Each has over 256 tokens.

const italian = `Il faro sorge su uno scoglio a due chilometri dalla costa, e per quasi un secolo fu abitato da un guardiano con la sua famiglia. Ogni sera, prima del tramonto, bisognava salire centododici gradini, pulire le lenti e accendere la lampada a petrolio. D'inverno la barca dei rifornimenti arrivava soltanto quando il mare lo permetteva, e talvolta passavano tre settimane senza pane fresco né lettere. I bambini studiavano in cucina, con i libri che la maestra del paese mandava insieme alla farina. Oggi la luce si accende da sola, alimentata da pannelli solari, e nelle stanze vuote fanno il nido i gabbiani. Il comune vorrebbe trasformare l'edificio in un piccolo museo, ma i lavori costano molto e nessuno sa ancora chi li pagherà. Intanto i pescatori più anziani continuano a raccontare della notte in cui un piroscafo greco finì sulle rocce, e il guardiano salvò nove marinai con una corda e una lanterna.`;

const code = `#include <stdlib.h>
#include <string.h>

struct ring {
  unsigned char *data;
  size_t head, tail, size;
};

static int ring_init(struct ring *r, size_t size) {
  r->data = malloc(size);
  if (r->data == NULL) return -1;
  r->head = r->tail = 0;
  r->size = size;
  return 0;
}

static size_t ring_used(const struct ring *r) {
  return (r->head + r->size - r->tail) % r->size;
}

static int ring_put(struct ring *r, const void *src, size_t n) {
  if (n >= r->size - ring_used(r)) return -1;
  size_t first = r->size - r->head < n ? r->size - r->head : n;
  memcpy(r->data + r->head, src, first);
  memcpy(r->data, (const char *)src + first, n - first);
  r->head = (r->head + n) % r->size;
  return 0;
}

static void ring_free(struct ring *r) {
  free(r->data);
  memset(r, 0, sizeof *r);
}
`;

const rows = Array.from({ length: 12 }, (_, at) => [
  2001 + at,
  4120 + 137 * at,
  (3.5 + 0.25 * at).toFixed(2),
  96 - 3 * at,
]);
const table = [
  '| Year | Units | Price | Stock |',
  '|---|---|---|---|',
  ...rows.map((row) => `| ${row.join(' | ')} |`),
].join('\n');

export const UNLIKE_CALIBRATION = { italian, code, table };
