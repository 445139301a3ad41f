/* Decoders for bytes that come from afar, so every length is checked. */
#include <string.h>

#include "shim.h"

enum { LZ4_MIN_MATCH = 4, LZ4_MORE = 15 };

/* Completes a length of which a token holds the start. -1 if the input ends first. */
static long lz4_length(long length, const uint8_t *in, long size, long *at) {
  if (length != LZ4_MORE) return length;
  while (*at < size) {
    uint8_t more = in[(*at)++];
    length += more;
    if (more != UINT8_MAX) return length;
  }
  return -1;
}

/* Decodes one LZ4 block. Returns how many bytes it made, or -EBADMSG. */
EXPORT long shim_lz4_decode(const uint8_t *in, long size, uint8_t *out, long room) {
  long at = 0, made = 0;
  while (at < size) {
    uint8_t token = in[at++];
    long literals = lz4_length(token >> 4, in, size, &at);
    if (literals < 0 || literals > size - at || literals > room - made) break;
    memcpy(out + made, in + at, literals);
    at += literals;
    made += literals;
    if (at == size) return made;

    if (size - at < 2) break;
    long distance = in[at] | in[at + 1] << 8;
    at += 2;
    long match = lz4_length(token & LZ4_MORE, in, size, &at);
    if (match < 0 || distance == 0 || distance > made || match + LZ4_MIN_MATCH > room - made) break;
    /* A match may overlap what it makes. Each copy doubles the stretch that can be copied next. */
    for (long from = made - distance, end = made + match + LZ4_MIN_MATCH; made < end;) {
      long step = made - from < end - made ? made - from : end - made;
      memcpy(out + made, out + from, step);
      made += step;
    }
  }
  return -EBADMSG;
}
