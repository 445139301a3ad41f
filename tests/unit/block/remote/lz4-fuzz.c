/* Feeds the LZ4 decoder seeded blocks, whole and damaged, in buffers of their exact size. Built with sanitizers. */
#include <stdio.h>
#include <stdlib.h>

#include "../../../../native-ffi/shim/codecs.c"

enum { ROUNDS = 30000, MOST = 16384 };

static uint8_t block[MOST], plain[MOST];
static long size, made;

static long below(long limit) { return random() % limit; }

static void put_length(long length) {
  if (length < LZ4_MORE) return;
  for (length -= LZ4_MORE; length >= UINT8_MAX; length -= UINT8_MAX) block[size++] = UINT8_MAX;
  block[size++] = length;
}

/* Makes a valid block, and what it decodes to. */
static void generate(void) {
  size = made = 0;
  for (long left = below(6);; left--) {
    long literals = below(below(4) ? 20 : 300) + (made == 0), match = below(below(4) ? 20 : 600);
    block[size++] = (literals < LZ4_MORE ? literals : LZ4_MORE) << 4 | (match < LZ4_MORE ? match : LZ4_MORE);
    put_length(literals);
    while (literals--) plain[made++] = block[size++] = below(256);
    if (left == 0) return;
    long distance = 1 + below(made);
    block[size++] = distance;
    block[size++] = distance >> 8;
    put_length(match);
    for (match += LZ4_MIN_MATCH; match--; made++) plain[made] = plain[made - distance];
  }
}

static long decode(long length, long room, int whole) {
  uint8_t *in = memcpy(malloc(length), block, length), *out = malloc(room);
  long result = shim_lz4_decode(in, length, out, room);
  if (result > room || (whole && (result != made || memcmp(out, plain, made)))) abort();
  free(in);
  free(out);
  return result;
}

int main(void) {
  long refused = 0;
  srandom(1);
  for (int round = 0; round < ROUNDS; round++) {
    generate();
    decode(size, made, 1);
    for (long flips = below(4); flips > 0; flips--) block[below(size)] = below(3) ? below(256) : UINT8_MAX;
    refused += decode(below(3) ? size : below(size), below(3) ? made : below(2 * made), 0) < 0;
  }
  printf("%ld %d\n", refused, ROUNDS);
}
