#include "napi/loans.h"

#include <new>

#include "napi/held_bytes.h"
#include "napi/wrapper.h"

namespace pindown {

// It holds the bytes, so a lent buffer outlives its lender, and even its lender's thread.
class Loans::Loan : public HeldBytes {
 public:
  Loan(const Argument& bytes, uint64_t id, std::weak_ptr<Loans> lender)
      : HeldBytes(bytes), id_(id), lender_(std::move(lender)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() override {
    const auto lender = lender_.lock();
    if (!lender) return;
    const std::lock_guard lock(lender->mutex_);
    try {
      lender->returned_.push_back(id_);
    } catch (const std::bad_alloc&) {
      // The lender takes it for a buffer that the application has kept.
      return;
    }
  }

 private:
  uint64_t id_;
  std::weak_ptr<Loans> lender_;
};

Napi::Function Loans::define(Napi::Env env) {
  using Self = Wrapper<Loans>;
  return Self::define<construct>(env, {function<Self::hotMethod<&Loans::lend>>("lend"),
                                       function<Self::hotMethod<&Loans::takeReturned>>("takeReturned")});
}

napi_value Loans::construct(const Call& call) {
  return Wrapper<Loans>::attach(call.env, call.receiver, std::make_shared<Loans>());
}

napi_value Loans::lend(const Call& call) {
  const auto bytes = call.argument(0, "bytes");
  const auto length = call.argument(1, "length").integer<size_t>(bytes.bytes().length);
  const bool counted = call.argument(3, "counted").boolean();
  return HeldBytes::share(std::make_unique<Loan>(bytes, call.argument(2, "id").integer(), weak_from_this()),
                          length, counted);
}

napi_value Loans::takeReturned(const Call& call) {
  const auto ids = call.argument(0, "ids").cells();
  uint32_t count = 0;
  {
    const std::lock_guard lock(mutex_);
    for (; count < ids.length && !returned_.empty(); returned_.pop_back())
      ids.data[count++] = static_cast<double>(returned_.back());
  }
  return Napi::Number::New(call.env, count);
}

}  // namespace pindown
