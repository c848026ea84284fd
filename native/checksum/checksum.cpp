#include "checksum/checksum.h"

#include <vector>

#include "checksum/xxh3.h"
#include "napi/wrapper.h"

namespace pindown {
namespace {

// Odd, so that no two message numbers give the same seed.
constexpr uint64_t seedMultiplier = 0x9e3779b97f4a7c15;

auto fastestVariant() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Zen 4 runs a 512-bit instruction in two halves, and hashes uncached bytes faster with AVX2.
  if (__builtin_cpu_supports("avx512f") && !__builtin_cpu_is("amd")) return &xxh3::avx512;
  if (__builtin_cpu_supports("avx2")) return &xxh3::avx2;
#endif
  return &xxh3::baseline;
}

const auto hash = fastestVariant();

constexpr uint64_t maxThreads = 256;

// The cells of one job, as in `ChecksumThreads` of lib/binding/addon.ts.
enum Cell : size_t { start, end, number, offset, cellCount };

HashJob jobFor(Span<uint8_t> bytes, const double* cells) {
  const size_t last = checkInteger(cells[end], "end", bytes.length);
  const size_t first = checkInteger(cells[start], "start", last);
  const auto seed =
      checkInteger(cells[number], "number") * seedMultiplier + checkInteger(cells[offset], "offset");
  return {bytes.data + first, last - first, seed, 0};
}

}  // namespace

uint64_t checksumOf(const uint8_t* data, size_t length, uint64_t number, uint64_t offset) {
  return hash(data, length, number * seedMultiplier + offset);
}

napi_value checksum(const Call& call) {
  const auto bytes = call.argument(0, "bytes").bytes();
  const std::array cells{call.argument(1, "start").number(), call.argument(2, "end").number(),
                         call.argument(3, "number").number(), call.argument(4, "offset").number()};
  const HashJob job = jobFor(bytes, cells.data());
  napi_value result = nullptr;
  napi_create_bigint_uint64(call.env, hash(job.data, job.length, job.seed), &result);
  return result;
}

Napi::Function ChecksumThreads::define(Napi::Env env) {
  using Self = Wrapper<ChecksumThreads>;
  return Self::define<construct>(env, {function<Self::method<&ChecksumThreads::checksums>>("checksums"),
                                       function<Self::close>("close")});
}

ChecksumThreads::ChecksumThreads(size_t count) : threads_(count, hash) {}

napi_value ChecksumThreads::construct(const Call& call) {
  const auto count = call.argument(0, "count").integer<size_t>(maxThreads);
  return Wrapper<ChecksumThreads>::attach(call.env, call.receiver, std::make_shared<ChecksumThreads>(count));
}

napi_value ChecksumThreads::checksums(const Call& call) {
  const auto buffers = call.argument(0, "buffers").elements();
  auto results = Napi::BigUint64Array::New(call.env, buffers.size());

  const auto cells = call.argument(1, "cells").cells();
  if (cells.length != buffers.size() * cellCount) throw RangeError("Each buffer needs four cells.");
  std::vector<HashJob> jobs;
  jobs.reserve(buffers.size());
  for (napi_value buffer : buffers) {
    jobs.push_back(
        jobFor(Argument(call.env, buffer, "buffers").bytes(), cells.data + jobs.size() * cellCount));
  }
  threads_.run(jobs);
  for (size_t index = 0; index < jobs.size(); index++) results[index] = jobs[index].result;
  return results;
}

}  // namespace pindown
