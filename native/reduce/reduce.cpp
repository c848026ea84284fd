#include "reduce/reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

// Every operation gives the same bits whichever way round its operands are, and on every processor. So two
// ranks that swap their arrays agree. The loops have no branches, which lets the compiler vectorise them.
namespace pindown {
namespace {

template <typename To, typename From>
To withBitsOf(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <typename Float>
using BitsOf = std::conditional_t<sizeof(Float) == sizeof(uint32_t), uint32_t, uint64_t>;

// Signed integers are added as unsigned ones, which wrap.
struct Sum {
  template <typename Number>
  static Number of(Number one, Number other) {
    const auto sum = static_cast<Number>(one + other);
    // Processors differ in which NaN they give.
    if constexpr (std::is_floating_point_v<Number>) {
      return __builtin_isnan(sum) ? std::numeric_limits<Number>::quiet_NaN() : sum;
    }
    return sum;
  }
};

struct ClampedSum {
  static uint8_t of(uint8_t one, uint8_t other) { return one + std::min<uint8_t>(other, UINT8_MAX - one); }
};

// As Math.min and Math.max: NaN wins, and -0 is less than 0.
template <bool Least>
struct Extreme {
  template <typename Number>
  static Number of(Number one, Number other) {
    const auto pick = [](Number left, Number right) {
      return (Least ? left < right : left > right) ? left : right;
    };
    if constexpr (std::is_floating_point_v<Number>) {
      // The two differ only for zeros of different signs.
      const auto first = withBitsOf<BitsOf<Number>>(pick(one, other));
      const auto second = withBitsOf<BitsOf<Number>>(pick(other, one));
      const auto extreme = withBitsOf<Number>(Least ? first | second : first & second);
      return __builtin_isunordered(one, other) ? std::numeric_limits<Number>::quiet_NaN() : extreme;
    }
    return pick(one, other);
  }
};

// The bytes may be at any address, hence the copies.
template <typename Number, typename Operation>
[[gnu::always_inline]] inline void plainLoop(uint8_t* target, const uint8_t* source, size_t length) {
  for (size_t index = 0; index < length / sizeof(Number); index++) {
    const size_t offset = index * sizeof(Number);
    Number one;
    Number other;
    std::memcpy(&one, target + offset, sizeof one);
    std::memcpy(&other, source + offset, sizeof other);
    one = Operation::of(one, other);
    std::memcpy(target + offset, &one, sizeof one);
  }
}

// The target comes from memory, and the processor's own prefetching stops at each page.
template <typename Number, typename Operation>
[[gnu::always_inline]] inline void loop(uint8_t* target, const uint8_t* source, size_t length) {
  constexpr size_t cacheLine = 64;
  constexpr size_t block = 512;
  constexpr size_t ahead = 4096;
  size_t done = 0;
  for (; done + ahead + block <= length; done += block) {
    for (size_t line = 0; line < block; line += cacheLine) __builtin_prefetch(target + done + ahead + line);
    plainLoop<Number, Operation>(target + done, source + done, block);
  }
  plainLoop<Number, Operation>(target + done, source + done, length - done);
}

#ifdef __x86_64__
template <typename Number, typename Operation>
[[gnu::target("avx2")]] void loopWithAvx2(uint8_t* target, const uint8_t* source, size_t length) {
  loop<Number, Operation>(target, source, length);
}
#endif

template <typename Number, typename Operation>
void combine(Span<uint8_t> target, Span<uint8_t> source) {
  if (source.length != target.length || target.length % sizeof(Number) != 0) {
    throw RangeError("Both arrays must have the same whole number of elements.");
  }
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return loopWithAvx2<Number, Operation>(target.data, source.data, target.length);
#endif
  loop<Number, Operation>(target.data, source.data, target.length);
}

using Kernel = void (*)(Span<uint8_t>, Span<uint8_t>);

template <typename Number, typename Addend = Number, typename Addition = Sum>
constexpr std::array<Kernel, 3> operations{combine<Addend, Addition>, combine<Number, Extreme<true>>,
                                           combine<Number, Extreme<false>>};

// In the order of ELEMENT_TYPES and REDUCTIONS, in lib/binding/reduction.ts.
constexpr std::array kernels{
    operations<int8_t, uint8_t>,   operations<uint8_t>,  operations<uint8_t, uint8_t, ClampedSum>,
    operations<int16_t, uint16_t>, operations<uint16_t>, operations<int32_t, uint32_t>,
    operations<uint32_t>,          operations<float>,    operations<double>,
    operations<int64_t, uint64_t>, operations<uint64_t>,
};

}  // namespace

napi_value reduce(const Call& call) {
  const auto& ofType = kernels[call.argument(2, "type").integer<size_t>(kernels.size() - 1)];
  const auto kernel = ofType[call.argument(3, "operation").integer<size_t>(ofType.size() - 1)];
  kernel(call.argument(0, "target").bytes(), call.argument(1, "source").bytes());
  return nullptr;
}

}  // namespace pindown
