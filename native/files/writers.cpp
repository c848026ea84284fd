#include "files/writers.h"

#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <optional>

#include "napi/background_job.h"

namespace pindown {
namespace {

// No single write takes this many seconds.
constexpr time_t longestWrite = 3600;
// NFS and both kinds of SMB refuse a lease whenever the server has not granted one.
constexpr std::array<uint32_t, 3> leasedByServer{0x6969, 0xFE534D42, 0xFF534D42};

bool isLeasedByServer(int descriptor, dev_t device) {
  // Asking takes a round trip.
  thread_local std::optional<dev_t> knownDevice;
  thread_local bool answer = false;
  if (knownDevice != device) {
    struct statfs status {};
    answer = fstatfs(descriptor, &status) == 0 && std::count(leasedByServer.begin(), leasedByServer.end(),
                                                             static_cast<uint32_t>(status.f_type)) > 0;
    knownDevice = device;
  }
  return answer;
}

struct WriterJob {
  void run() {
    struct stat status {};
    if (fstat(descriptor, &status) == 0) writer = writerOf(descriptor, status);
  }

  [[nodiscard]] napi_value result(Napi::Env env) const {
    return writer == Writer::unknown ? env.Undefined() : Napi::Boolean::New(env, writer == Writer::some);
  }

  int descriptor = -1;
  Writer writer = Writer::unknown;
};

}  // namespace

Writer writerOf(int descriptor, const struct stat& status) {
  // The kernel grants a read lease only if there is no writer, and only to the file's owner or root. A writer
  // that comes in the moment for which it is held raises a signal. That would be SIGIO, which ends a process.
  if (fcntl(descriptor, F_SETSIG, SIGURG) == 0 && fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0) {
    fcntl(descriptor, F_SETLEASE, F_UNLCK);
    return Writer::none;
  }
  const bool isRefused = errno == EAGAIN && !isLeasedByServer(descriptor, status.st_dev);
  // This takes the lock that a write holds.
  if (time(nullptr) - longestWrite < status.st_mtim.tv_sec) lseek(descriptor, 0, SEEK_DATA);
  return isRefused ? Writer::some : Writer::unknown;
}

napi_value findWriter(const Call& call) {
  const int descriptor = call.argument(0, "descriptor").integer<int>(INT32_MAX);
  return BackgroundJob<WriterJob>::start(call.env, "pindown:files", descriptor);
}

}  // namespace pindown
