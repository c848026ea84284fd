#include "verbs/memory_region.h"

#include <atomic>

#include "napi/thread_state.h"
#include "napi/wrapper.h"

// libibverbs has exported these since version 1.1, but declares them only for its providers.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" int ibv_dontfork_range(void* base, size_t size);
extern "C" int ibv_dofork_range(void* base, size_t size);
// NOLINTEND(readability-identifier-naming)

namespace pindown {
namespace {

std::atomic<uint64_t> nextId{1};

// libibverbs and the kernel drop this flag where the adapter lacks it.
constexpr unsigned relaxedOrdering = IBV_ACCESS_RELAXED_ORDERING;

unsigned readAccess(const Argument& argument) {
  const auto access = argument.integer<unsigned>(everyAccess | relaxedOrdering);
  if ((access & ~relaxedOrdering) > everyAccess) refuseInteger(access, argument.name, everyAccess);
  return access;
}

// Under RDMAV_FORK_SAFE a registration marks its pages, and one on another thread could do so just after a
// fork has lifted the marks. libibverbs marks a page only for its first user, so this is that user, at a safe
// moment.
class EarlyForkMark {
 public:
  explicit EarlyForkMark(const HeldBytes& bytes) : bytes_(bytes) {
    const auto lock = ForkGuard::holdOffForks();
    marked_ = ibv_dontfork_range(bytes_.data(), bytes_.length()) == 0;
  }
  EarlyForkMark(const EarlyForkMark&) = delete;
  EarlyForkMark& operator=(const EarlyForkMark&) = delete;
  ~EarlyForkMark() {
    if (marked_) ibv_dofork_range(bytes_.data(), bytes_.length());
  }

 private:
  const HeldBytes& bytes_;
  bool marked_ = false;
};

napi_value constructEmpty(const Call& call) {
  return call.receiver;
}

}  // namespace

Napi::Function MemoryRegion::define(Napi::Env env) {
  using Self = Wrapper<MemoryRegion>;
  return Self::define<constructEmpty>(
      env, {function<Self::method<&MemoryRegion::deregister>>("deregister"), function<Self::close>("close")});
}

MemoryRegion::MemoryRegion(std::shared_ptr<ProtectionDomain> domain, const Call& call)
    : domain_(std::move(domain)),
      id_(nextId++),
      access_(readAccess(call.argument(1, "access"))),
      bytes_(call.argument(0, "bytes")) {}

void MemoryRegion::pin() {
  const EarlyForkMark mark(bytes_);
  handle_.reset(checkCreated(
      "ibv_reg_mr", [&] { return ibv_reg_mr(domain_->handle(), bytes_.data(), bytes_.length(), access_); }));
}

napi_value MemoryRegion::deregister(const Call& /*call*/) {
  domain_->removeRegion(id_);
  handle_.reset();
  return nullptr;
}

Napi::Object MemoryRegion::publish(Napi::Env env, const std::shared_ptr<MemoryRegion>& region) {
  auto object = ThreadState::of(env).memoryRegionClass.New({});
  object.DefineProperties({
      constant(env, "id", static_cast<double>(region->id_)),
      constant(env, "remoteKey", region->handle_->rkey),
  });
  region->domain_->addRegion(region->id_, *region->handle_);
  return Wrapper<MemoryRegion>::attach(env, object, region);
}

}  // namespace pindown
