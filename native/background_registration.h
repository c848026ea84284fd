#pragma once

#include <napi.h>

#include <exception>
#include <memory>

#include "memory_region.h"

namespace pindown {

// Pins a region on libuv's thread pool. Node waits for it before it lets a worker end.
class BackgroundRegistration : public Napi::AsyncWorker {
 public:
  static void start(Napi::Promise::Deferred deferred, std::shared_ptr<MemoryRegion> region);

 private:
  BackgroundRegistration(Napi::Promise::Deferred deferred, std::shared_ptr<MemoryRegion> region);
  void Execute() override;
  void OnOK() override;

  Napi::Promise::Deferred deferred_;
  std::shared_ptr<MemoryRegion> region_;
  std::exception_ptr failure_;
};

}  // namespace pindown
