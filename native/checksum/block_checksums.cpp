#include "checksum/block_checksums.h"

#include <endian.h>

#include <algorithm>
#include <cstring>

#include "checksum/checksum.h"
#include "napi/background_job.h"
#include "napi/held_bytes.h"

namespace pindown {
namespace {

// As in lib/wire/exposures.ts.
constexpr size_t blockSize = 4096;
constexpr size_t checksumSize = sizeof(uint64_t);
constexpr size_t entrySize = checksumSize + sizeof(uint32_t);

constexpr size_t cacheLine = 64;

// The cells of one run of `checkBlocks`.
enum Cell : size_t { startCell, endCell, offsetCell, tableStartCell, mismatchCell, cellCount };

// A run of blocks, and their entries in a table.
class Blocks {
 public:
  Blocks(Span<uint8_t> bytes, Span<uint8_t> table, uint64_t identity, uint64_t offset)
      : bytes_(bytes), table_(table.data), identity_(identity), offset_(offset) {
    if (table.length / entrySize < count()) throw RangeError("The table needs 12 bytes for each block.");
  }

  void hash() const {
    for (size_t block = 0; block < count(); block++) {
      uint8_t* entry = table_ + block * entrySize;
      const uint64_t checksum = checksumAt(block);
      uint32_t publications = 0;
      std::memcpy(&publications, entry + checksumSize, sizeof publications);
      publications++;
      std::memcpy(entry + checksumSize, &publications, sizeof publications);
      std::memcpy(entry, &checksum, checksumSize);
    }
  }

  // The checksum prefetches a block ahead, which leaves only the first.
  void prefetch() const {
    for (size_t at = 0; at < std::min(bytes_.length, blockSize); at += cacheLine)
      __builtin_prefetch(bytes_.data + at, 0, 2);
  }

  // -1 if every block matches its entry.
  [[nodiscard]] double firstMismatch() const {
    for (size_t block = 0; block < count(); block++) {
      const uint64_t checksum = checksumAt(block);
      if (std::memcmp(table_ + block * entrySize, &checksum, checksumSize) != 0)
        return static_cast<double>(block);
    }
    return -1;
  }

 private:
  [[nodiscard]] size_t count() const { return (bytes_.length + blockSize - 1) / blockSize; }

  [[nodiscard]] uint64_t checksumAt(size_t block) const {
    const size_t start = block * blockSize;
    const size_t length = std::min(blockSize, bytes_.length - start);
    return htole64(checksumOf(bytes_.data + start, length, identity_, offset_ + start));
  }

  Span<uint8_t> bytes_;
  uint8_t* table_;
  uint64_t identity_;
  uint64_t offset_;
};

Blocks blocksToHash(const Call& call) {
  return {call.argument(0, "bytes").bytes(), call.argument(1, "table").bytes(),
          call.argument(2, "identity").integer(), call.argument(3, "offset").integer()};
}

class Hashing {
 public:
  explicit Hashing(const Call& call)
      : bytes_(call.argument(0, "bytes")), table_(call.argument(1, "table")), blocks_(blocksToHash(call)) {}

  void run() {
    if (bytes_.inPlace()) blocks_.hash();
  }

  static napi_value result(Napi::Env env) { return env.Undefined(); }

 private:
  HeldBytes bytes_;
  HeldBytes table_;
  Blocks blocks_;
};

}  // namespace

napi_value hashBlocks(const Call& call) {
  blocksToHash(call).hash();
  return nullptr;
}

napi_value hashBlocksInBackground(const Call& call) {
  return BackgroundJob<Hashing>::start(call.env, "pindown:hash", call);
}

napi_value checkBlocks(const Call& call) {
  const auto buffers = call.argument(0, "buffers").elements();
  const auto table = call.argument(1, "table").bytes();
  const auto identity = call.argument(2, "identity").integer();
  const auto cells = call.argument(3, "cells").cells();
  if (cells.length / cellCount < buffers.size()) throw RangeError("Each run of blocks needs five cells.");
  std::vector<Blocks> runs;
  runs.reserve(buffers.size());
  for (napi_value buffer : buffers) {
    const auto bytes = Argument(call.env, buffer, "buffers").bytes();
    const double* run = cells.data + runs.size() * cellCount;
    const size_t end = checkInteger(run[endCell], "end", bytes.length);
    const size_t start = checkInteger(run[startCell], "start", end);
    const size_t tableStart = checkInteger(run[tableStartCell], "tableStart", table.length);
    runs.emplace_back(Span<uint8_t>{bytes.data + start, end - start},
                      Span<uint8_t>{table.data + tableStart, table.length - tableStart}, identity,
                      checkInteger(run[offsetCell], "offset"));
  }
  for (size_t index = 0; index < runs.size(); index++) {
    if (index + 1 < runs.size()) runs[index + 1].prefetch();
    cells.data[index * cellCount + mismatchCell] = runs[index].firstMismatch();
  }
  return nullptr;
}

}  // namespace pindown
