#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <memory>

#include "napi/call.h"
#include "napi/owned.h"
#include "verbs/completion_queue.h"
#include "verbs/protection_domain.h"
#include "verbs/work_chain.h"

namespace pindown {

// Reliable connected.
class QueuePair {
 public:
  static constexpr const char* className = "QueuePair";
  static Napi::Function define(Napi::Env env);

  // Takes the domain, the two completion queues and the shape from the call.
  explicit QueuePair(const Call& call);

  [[nodiscard]] const ProtectionDomain& domain() const { return *domain_; }
  [[nodiscard]] uint32_t maxInline() const { return capacity_.max_inline_data; }
  void post(ibv_send_wr* first);

 private:
  static napi_value construct(const Call& call);
  napi_value connect(const Call& call);
  static napi_value connectInBackground(const Call& call);
  napi_value postSend(const Call& call);
  napi_value postReceive(const Call& call);
  napi_value fail(const Call& call);
  ibv_qp* create();
  void moveTo(ibv_qp_state state, ibv_qp_attr attributes, int mask);
  void moveToReady(const ibv_qp_attr& attributes);

  std::shared_ptr<ProtectionDomain> domain_;
  std::shared_ptr<CompletionQueue> sendQueue_;
  std::shared_ptr<CompletionQueue> receiveQueue_;
  uint8_t port_;
  // What was asked for, until `create` replaces it with what was granted.
  ibv_qp_cap capacity_;
  Owned<ibv_qp, ibv_destroy_qp> handle_;
  WorkChain chain_;
  std::atomic<bool> acceptsSends_ = false;
};

}  // namespace pindown
