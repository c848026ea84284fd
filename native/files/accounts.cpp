// Users and groups by name or number. Only libc knows where a host keeps them, which on a cluster is often
// LDAP.

#include "files/accounts.h"

#include <grp.h>
#include <pwd.h>

#include <cerrno>
#include <vector>

namespace pindown {
namespace {

constexpr size_t firstRoom = 4096;
// A group's entry holds the names of all its members.
constexpr size_t maxRoom = size_t{64} << 20U;

Napi::Object describe(Napi::Env env, const char* name, uint32_t id) {
  auto account = Napi::Object::New(env);
  account.Set("name", name);
  account.Set("id", id);
  return account;
}

Napi::Object describe(Napi::Env env, const passwd& user) {
  auto account = describe(env, user.pw_name, user.pw_uid);
  if (user.pw_dir != nullptr) account.Set("home", user.pw_dir);
  return account;
}

Napi::Object describe(Napi::Env env, const group& entry) {
  return describe(env, entry.gr_name, entry.gr_gid);
}

template <typename Entry, typename ByName, typename ById>
napi_value find(const Call& call, ByName byName, ById byId) {
  const auto key = call.argument(0, "key");
  const bool isName = Napi::Value(call.env, key.value).IsString();
  Entry entry{};
  Entry* found = nullptr;
  for (std::vector<char> room(firstRoom); room.size() <= maxRoom; room.resize(room.size() * 2)) {
    const int result =
        isName ? byName(key.text().c_str(), &entry, room.data(), room.size(), &found)
               : byId(key.integer<uint32_t>(UINT32_MAX), &entry, room.data(), room.size(), &found);
    if (result != ERANGE)
      return found == nullptr ? nullptr : static_cast<napi_value>(describe(call.env, entry));
  }
  return nullptr;
}

}  // namespace

napi_value findUser(const Call& call) {
  return find<passwd>(call, getpwnam_r, getpwuid_r);
}

napi_value findGroup(const Call& call) {
  return find<group>(call, getgrnam_r, getgrgid_r);
}

}  // namespace pindown
