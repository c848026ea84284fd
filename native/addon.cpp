// The addon's exports. lib/binding/addon.ts describes them.
// binding.gyp compiles this file twice: as it is, and with PINDOWN_TCP_ONLY for hosts without libibverbs.

#include <napi.h>
#include <sched.h>
#include <unistd.h>

#include <cmath>

#include "checksum/block_checksums.h"
#include "checksum/checksum.h"
#include "crypto/gcm.h"
#include "crypto/sha256.h"
#include "files/accounts.h"
#include "files/file_batches.h"
#include "files/writers.h"
#include "napi/call.h"
#include "napi/loans.h"
#include "napi/stepper.h"
#include "napi/thread_state.h"
#include "process/launcher.h"
#include "process/process_memory.h"
#include "process/socket.h"
#include "reduce/reduce.h"
#include "verbs/completion_queue.h"
#include "verbs/device.h"
#include "verbs/memory_region.h"
#include "verbs/names.h"
#include "verbs/packet_calls.h"
#include "verbs/protection_domain.h"
#include "verbs/queue_pair.h"

namespace pindown {
namespace {

napi_value nameStatus(const Call& call) {
  return Napi::String::New(call.env, statusName(call.argument(0, "status").integer<uint32_t>(UINT32_MAX)));
}

napi_value addressOf(const Call& call) {
  const uint64_t address = reinterpret_cast<uintptr_t>(call.argument(0, "bytes").bytes().data);
  return Napi::BigInt::New(call.env, address);
}

napi_value chargePinned(const Call& call) {
  const double amount = call.argument(0, "bytes").number();
  const auto bytes = static_cast<int64_t>(checkInteger(std::abs(amount), "bytes"));
  auto& pinned = ThreadState::of(call.env).pinned;
  if (amount <= 0) {
    pinned.refund(bytes);
    return Napi::Boolean::New(call.env, true);
  }
  const auto limit = call.argument(1, "limit");
  if (std::isnan(limit.number())) limit.refuse("a number of bytes, or Infinity");
  return Napi::Boolean::New(call.env, pinned.charge(bytes, limit.number()));
}

napi_value yieldProcessor(const Call& /*call*/) {
  sched_yield();
  return nullptr;
}

napi_value pinnedByProcess(const Call& call) {
  return Napi::Number::New(call.env, static_cast<double>(PinnedCount::total()));
}

#ifdef PINDOWN_TCP_ONLY

napi_value noDeviceNames(const Call& call) {
  return Napi::Array::New(call.env);
}

void exportVerbs(Napi::Env /*env*/, Napi::Object exports) {
  exports.DefineProperty(function<noDeviceNames>("deviceNames"));
}

#else

// Whatever reaches libibverbs is exported here.
void exportVerbs(Napi::Env env, Napi::Object exports) {
  ThreadState::of(env).memoryRegionClass = Napi::Persistent(MemoryRegion::define(env));
  exports.Set(Device::className, Device::define(env));
  exports.Set(ProtectionDomain::className, ProtectionDomain::define(env));
  exports.Set(CompletionQueue::className, CompletionQueue::define(env));
  exports.Set(QueuePair::className, QueuePair::define(env));
  exports.Set(Stepper::className, Stepper::define(env));
  exports.DefineProperty(function<packetCalls>("packetCalls"));
  exports.DefineProperty(function<Device::names>("deviceNames"));
}

#endif

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  env.SetInstanceData(new ThreadState{});
  exportVerbs(env, exports);
  exports.Set(ChecksumThreads::className, ChecksumThreads::define(env));
  exports.Set(Loans::className, Loans::define(env));
  exports.Set(Pmix::className, Pmix::define(env));
  exports.Set(Gcm::className, Gcm::define(env));
  exports.Set("pageSize", sysconf(_SC_PAGESIZE));
  exports.DefineProperties({
      function<nameStatus>("statusName"),
      function<checksum>("checksum"),
      function<hashBlocks>("hashBlocks"),
      function<hashBlocksInBackground>("hashBlocksInBackground"),
      function<checkBlocks>("checkBlocks"),
      function<addressOf>("addressOf"),
      function<prepareToWrite>("prepareToWrite"),
      function<preferHugePages>("preferHugePages"),
      function<discardPages>("discardPages"),
      function<memoryLimits>("memoryLimits"),
      function<descriptorLimit>("descriptorLimit"),
      function<chargePinned>("chargePinned"),
      function<pinnedByProcess>("pinnedByProcess"),
      function<yieldProcessor>("yieldProcessor"),
      function<statFiles>("statFiles"),
      function<statFilesNow>("statFilesNow"),
      function<readFiles>("readFiles"),
      function<writeFiles>("writeFiles"),
      function<findWriter>("findWriter"),
      function<sha256InBackground>("sha256InBackground"),
      function<findUser>("findUser"),
      function<findGroup>("findGroup"),
      function<reduce>("reduce"),
      function<copyDescriptor>("copyDescriptor"),
      function<tuneSocket>("tuneSocket"),
      function<socketActivity>("socketActivity"),
  });
  return exports;
}

}  // namespace

NODE_API_MODULE(pindown, initialize)

}  // namespace pindown
