#include "checksum/xxh3.h"

// Inlined, it uses the widest vectors that the compiler's flags allow. The shared library is ten times
// slower.
#define XXH_INLINE_ALL
// Chunks come from memory, and the processor's own prefetching stops at each page.
#define XXH_PREFETCH_DIST 4096
#include <xxhash.h>

#if XXH_VERSION_NUMBER < 800
#error "pindown needs xxHash 0.8 or later. Earlier versions give other checksums, which peers would reject."
#endif

#ifndef PINDOWN_XXH3_VARIANT
#define PINDOWN_XXH3_VARIANT baseline
#endif

uint64_t pindown::xxh3::PINDOWN_XXH3_VARIANT(const void* data, size_t length, uint64_t seed) {
  return XXH3_64bits_withSeed(data, length, seed);
}
