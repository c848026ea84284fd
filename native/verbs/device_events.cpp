#include "verbs/device_events.h"

#include <cerrno>

#include "verbs/names.h"

namespace pindown {
namespace {

// The descriptor of a removed device stays readable for ever, and every read fails.
bool stopIfBroken(Watcher& watcher) {
  const bool broken = errno != EAGAIN && errno != EINTR;
  if (broken) watcher.stop();
  return broken;
}

void reportEvent(const Watcher& watcher, ibv_event_type type, double subject) {
  const Napi::Env env = watcher.env();
  watcher.report({Napi::String::New(env, eventName(type)), Napi::Number::New(env, subject)});
}

double idOf(const ibv_cq* queue) {
  return static_cast<double>(*static_cast<const uint64_t*>(queue->cq_context));
}

double subjectOf(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return idOf(event.element.cq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return event.element.qp->qp_num;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE:
      return event.element.port_num;
    default:
      return 0;
  }
}

}  // namespace

std::shared_ptr<Watcher> watchCompletions(ibv_comp_channel* channel, const Napi::Function& onCompletion) {
  return Watcher::start(onCompletion, channel->fd, [channel](Watcher& watcher) {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel, &queue, &context) != 0) {
      stopIfBroken(watcher);
      return;
    }
    ibv_ack_cq_events(queue, 1);
    watcher.report({Napi::Number::New(watcher.env(), idOf(queue))});
  });
}

std::shared_ptr<Watcher> watchEvents(ibv_context* context, const Napi::Function& onEvent) {
  return Watcher::start(onEvent, context->async_fd, [context](Watcher& watcher) {
    ibv_async_event event{};
    if (ibv_get_async_event(context, &event) != 0) {
      // The kernel may have closed the descriptor without the event that says so.
      if (stopIfBroken(watcher)) reportEvent(watcher, IBV_EVENT_DEVICE_FATAL, 0);
      return;
    }
    const double subject = subjectOf(event);
    ibv_ack_async_event(&event);
    reportEvent(watcher, event.event_type, subject);
  });
}

}  // namespace pindown
