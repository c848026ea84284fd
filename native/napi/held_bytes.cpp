// The one step outside Node-API. Its references keep a buffer object alive, but not the bytes, which
// a transfer hands to another owner.

#include "napi/held_bytes.h"

#include <v8.h>

#include <cstring>

namespace pindown {

HeldBytes::HeldBytes(const Argument& array) : span_(array.bytes()) {
  if (span_.length == 0) throw RangeError("An empty or detached buffer cannot be registered.");

  // A napi_value is a v8::Local by another name.
  v8::Local<v8::Uint8Array> view;
  static_assert(sizeof view == sizeof(void*));
  std::memcpy(static_cast<void*>(&view), &array.value, sizeof view);

  auto store = view->Buffer()->GetBackingStore();
  if (store->IsResizableByUserJavaScript() && !store->IsShared()) {
    array.refuse("part of a buffer of fixed length, since shrinking one discards its pages");
  }
  store_ = std::move(store);
}

napi_value HeldBytes::share(std::unique_ptr<HeldBytes> held, size_t length, bool counted) {
  // V8 does not count a store that has its own empty deleter. Every owner shares the pointer, so that does
  // the freeing.
  const v8::BackingStore::DeleterCallback leave = [](void*, size_t, void*) {};
  auto store = v8::ArrayBuffer::NewBackingStore(held->data(), length,
                                                counted ? leave : v8::BackingStore::EmptyDeleter, nullptr);
  const auto release = [bytes = held.release()](const v8::BackingStore* freed) {
    delete freed;
    delete bytes;
  };
  const auto buffer = v8::ArrayBuffer::New(v8::Isolate::GetCurrent(), {store.release(), release});
  napi_value result = nullptr;
  std::memcpy(static_cast<void*>(&result), &buffer, sizeof buffer);
  return result;
}

bool HeldBytes::inPlace() const {
  const auto* store = static_cast<const v8::BackingStore*>(store_.get());
  const auto* start = static_cast<const uint8_t*>(store->Data());
  return start <= data() && data() + length() <= start + store->ByteLength();
}

}  // namespace pindown
