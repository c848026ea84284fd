#include "process/launcher.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "napi/wrapper.h"

namespace pindown {
namespace {

// Older headers lack these. They are the same on every architecture.
constexpr long pidfdOpen = 434;
constexpr long pidfdGetfd = 438;

// The few parts of the PMIx ABI that are used, so that building needs no header.
constexpr int notFound = -46;
constexpr uint16_t stringType = 3;
using Key = std::array<char, 512>;

struct Process {
  std::array<char, 256> job;
  uint32_t rank;
};

struct Value {
  uint16_t type;
  char* text;
  std::array<void*, 2> restOfUnion;
};

struct Info {
  Key key;
  uint32_t flags;
  Value value;
};

struct Published {
  Process publisher;
  Key key;
  Value value;
};

Key keyOf(const Argument& name) {
  Key key{};
  name.text().copy(key.data(), key.size() - 1);
  return key;
}

void checkStatus(const char* call, int status) {
  if (status != 0)
    throw std::runtime_error(std::string(call) + " failed with status " + std::to_string(status));
}

template <typename Pointer>
Pointer* checkLoaded(Pointer* pointer) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this message for each thread.
  if (pointer == nullptr) throw std::runtime_error(dlerror());
  return pointer;
}

template <typename Function>
Function* symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(checkLoaded(dlsym(library, name)));
}

}  // namespace

napi_value copyDescriptor(const Call& call) {
  const auto pid = call.argument(0, "pid").integer<int>(INT_MAX);
  const auto descriptor = call.argument(1, "descriptor").integer<int>(INT_MAX);
  const auto process = static_cast<int>(syscall(pidfdOpen, pid, 0));
  if (process < 0) throw SystemError("pidfd_open", errno);
  const auto copy = static_cast<int>(syscall(pidfdGetfd, process, descriptor, 0));
  const int failure = errno;
  close(process);
  if (copy < 0) throw SystemError("pidfd_getfd", failure);
  return Napi::Number::New(call.env, copy);
}

struct Pmix::Calls {
  int (*finalize)(const Info*, size_t);
  int (*publish)(const Info*, size_t);
  int (*lookUp)(Published*, size_t, const Info*, size_t);
};

Napi::Function Pmix::define(Napi::Env env) {
  using Self = Wrapper<Pmix>;
  return Self::define<construct>(
      env, {function<Self::method<&Pmix::publish>>("publish"),
            function<Self::method<&Pmix::lookUp>>("lookUp"), function<Self::close>("close")});
}

Pmix::Pmix(const std::string& path) {
  // It is never unloaded, since it leaves destructors with the threads that called it.
  void* library = checkLoaded(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  calls_ = std::make_unique<Calls>(Calls{
      symbol<int(const Info*, size_t)>(library, "PMIx_Finalize"),
      symbol<int(const Info*, size_t)>(library, "PMIx_Publish"),
      symbol<int(Published*, size_t, const Info*, size_t)>(library, "PMIx_Lookup"),
  });
  Process self{};
  checkStatus("PMIx_Init", symbol<int(Process*, Info*, size_t)>(library, "PMIx_Init")(&self, nullptr, 0));
}

Pmix::~Pmix() {
  calls_->finalize(nullptr, 0);
}

napi_value Pmix::construct(const Call& call) {
  return Wrapper<Pmix>::attach(call.env, call.receiver,
                               std::make_shared<Pmix>(call.argument(0, "path").text()));
}

napi_value Pmix::publish(const Call& call) {
  auto text = call.argument(1, "text").text();
  const Info info{keyOf(call.argument(0, "name")), 0, {stringType, text.data(), {}}};
  checkStatus("PMIx_Publish", calls_->publish(&info, 1));
  return nullptr;
}

napi_value Pmix::lookUp(const Call& call) {
  Published found{{}, keyOf(call.argument(0, "name")), {}};
  const int status = calls_->lookUp(&found, 1, nullptr, 0);
  if (status != notFound) checkStatus("PMIx_Lookup", status);
  if (found.value.type != stringType || found.value.text == nullptr) return nullptr;
  const std::unique_ptr<char, decltype(&std::free)> text(found.value.text, std::free);
  return Napi::String::New(call.env, text.get());
}

}  // namespace pindown
