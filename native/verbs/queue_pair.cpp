#include "verbs/queue_pair.h"

#include <algorithm>
#include <cerrno>
#include <climits>

#include "napi/own_thread.h"
#include "napi/wrapper.h"
#include "verbs/memory_region.h"
#include "verbs/route.h"

namespace pindown {
namespace {

ibv_qp_cap readCapacity(const Argument& shape) {
  ibv_qp_cap capacity{};
  capacity.max_send_wr = shape.field("sendDepth").integer<uint32_t>(INT_MAX);
  capacity.max_recv_wr = shape.field("receiveDepth").integer<uint32_t>(INT_MAX);
  capacity.max_send_sge = shape.field("maxSegments").integer<uint32_t>(UINT16_MAX);
  capacity.max_recv_sge = capacity.max_send_sge;
  capacity.max_inline_data = shape.field("maxInline").integer<uint32_t>(UINT16_MAX);
  return capacity;
}

Span<double> readWorkList(const Call& call) {
  const auto cells = call.argument(0, "cells").cells();
  return {cells.data, call.argument(1, "length").integer<size_t>(cells.length)};
}

}  // namespace

Napi::Function QueuePair::define(Napi::Env env) {
  using Self = Wrapper<QueuePair>;
  return Self::define<construct>(env, {
                                          function<Self::method<&QueuePair::connect>>("connect"),
                                          function<connectInBackground>("connectInBackground"),
                                          function<Self::hotMethod<&QueuePair::postSend>>("postSend"),
                                          function<Self::hotMethod<&QueuePair::postReceive>>("postReceive"),
                                          function<Self::method<&QueuePair::fail>>("fail"),
                                          function<Self::close>("close"),
                                      });
}

QueuePair::QueuePair(const Call& call)
    : domain_(Wrapper<ProtectionDomain>::from(call.argument(0, "domain"))),
      sendQueue_(Wrapper<CompletionQueue>::from(call.argument(1, "sendQueue"))),
      receiveQueue_(Wrapper<CompletionQueue>::from(call.argument(2, "receiveQueue"))),
      port_(call.argument(3, "shape").field("port").integer<uint8_t>(UINT8_MAX)),
      capacity_(readCapacity(call.argument(3, "shape"))),
      handle_(create()),
      chain_(*domain_, capacity_) {
  ibv_qp_attr attributes{};
  const auto partition = call.argument(3, "shape").field("partitionIndex");
  attributes.pkey_index = partition.isUndefined() ? 0 : partition.integer<uint16_t>(UINT16_MAX);
  attributes.port_num = port_;
  attributes.qp_access_flags = call.argument(3, "shape").field("access").integer<unsigned>(everyAccess);
  moveTo(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

ibv_qp* QueuePair::create() {
  const ibv_context* context = domain_->handle()->context;
  if (sendQueue_->handle()->context != context || receiveQueue_->handle()->context != context) {
    throw TypeError("The completion queues and the protection domain must come from the same Device.");
  }
  for (;;) {
    ibv_qp_init_attr attributes{};
    attributes.qp_type = IBV_QPT_RC;
    attributes.send_cq = sendQueue_->handle();
    attributes.recv_cq = receiveQueue_->handle();
    attributes.cap = capacity_;
    if (ibv_qp* created = tryCreate([&] { return ibv_create_qp(domain_->handle(), &attributes); })) {
      capacity_ = attributes.cap;
      return created;
    }
    // No attribute gives a device's inline limit, so the only way to learn it is to be refused.
    if (capacity_.max_inline_data == 0) throw SystemError("ibv_create_qp", errno);
    auto& size = capacity_.max_inline_data;
    size = errno == EINVAL ? size - std::clamp(size / 4, std::min(size, 16U), size) : 0;
  }
}

void QueuePair::moveTo(ibv_qp_state state, ibv_qp_attr attributes, int mask) {
  attributes.qp_state = state;
  checkResult("ibv_modify_qp", ibv_modify_qp(handle_.get(), &attributes, mask | IBV_QP_STATE));
}

napi_value QueuePair::construct(const Call& call) {
  const auto pair = std::make_shared<QueuePair>(call);
  Napi::Object(call.env, call.receiver)
      .DefineProperties({
          constant(call.env, "number", pair->handle_->qp_num),
          constant(call.env, "maxInline", pair->capacity_.max_inline_data),
      });
  return Wrapper<QueuePair>::attach(call.env, call.receiver, pair);
}

napi_value QueuePair::connect(const Call& call) {
  moveToReady(readRoute(call.argument(0, "route"), port_));
  return nullptr;
}

napi_value QueuePair::connectInBackground(const Call& call) {
  const auto pair = Wrapper<QueuePair>::from({call.env, call.receiver, "this"});
  const auto attributes = readRoute(call.argument(0, "route"), pair->port_);
  return runOnOwnThread(call.env, [pair, attributes] { pair->moveToReady(attributes); });
}

void QueuePair::moveToReady(const ibv_qp_attr& attributes) {
  moveTo(IBV_QPS_RTR, attributes,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
  moveTo(IBV_QPS_RTS, attributes,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  acceptsSends_ = true;
}

napi_value QueuePair::postSend(const Call& call) {
  ibv_send_wr* first = chain_.sends(readWorkList(call));
  if (first != nullptr) post(first);
  return nullptr;
}

void QueuePair::post(ibv_send_wr* first) {
  // Providers do not check, and would leave the request in the queue.
  if (!acceptsSends_) throw SystemError("ibv_post_send", ENOTCONN);
  ibv_send_wr* refused = nullptr;
  checkResult("ibv_post_send", ibv_post_send(handle_.get(), first, &refused));
}

napi_value QueuePair::postReceive(const Call& call) {
  ibv_recv_wr* first = chain_.receives(readWorkList(call));
  ibv_recv_wr* refused = nullptr;
  if (first != nullptr) checkResult("ibv_post_recv", ibv_post_recv(handle_.get(), first, &refused));
  return nullptr;
}

napi_value QueuePair::fail(const Call& /*call*/) {
  moveTo(IBV_QPS_ERR, {}, 0);
  return nullptr;
}

}  // namespace pindown
