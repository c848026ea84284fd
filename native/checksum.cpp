#include "checksum.h"

#include "xxh3.h"

namespace pindown {
namespace {

// Odd, so that no two message numbers give the same seed.
constexpr uint64_t seedMultiplier = 0x9e3779b97f4a7c15;

auto fastestVariant() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) return &xxh3::avx512;
  if (__builtin_cpu_supports("avx2")) return &xxh3::avx2;
#endif
  return &xxh3::baseline;
}

const auto hash = fastestVariant();

}  // namespace

napi_value checksum(const Call& call) {
  const auto bytes = call.argument(0, "bytes").bytes();
  const auto end = call.argument(2, "end").integer<size_t>(bytes.length);
  const auto start = call.argument(1, "start").integer<size_t>(end);
  const auto seed =
      call.argument(3, "number").integer() * seedMultiplier + call.argument(4, "offset").integer();
  napi_value result = nullptr;
  napi_create_bigint_uint64(call.env, hash(bytes.data + start, end - start, seed), &result);
  return result;
}

}  // namespace pindown
