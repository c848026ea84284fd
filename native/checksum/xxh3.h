#pragma once

#include <cstddef>
#include <cstdint>

// binding.gyp compiles xxh3.cpp once for each instruction set.
namespace pindown::xxh3 {

// SSE2 on x86-64, NEON on arm64, and plain C elsewhere.
uint64_t baseline(const void* data, size_t length, uint64_t seed);
uint64_t avx2(const void* data, size_t length, uint64_t seed);
uint64_t avx512(const void* data, size_t length, uint64_t seed);

}  // namespace pindown::xxh3
