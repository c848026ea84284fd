// The system calls for many small files, in one trip through libuv's thread pool. Each call handles only the
// plain case and marks any other file as failed, for lib/files to try again and explain.

#include "files/file_batches.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <optional>
#include <utility>
#include <vector>

#include "files/writers.h"
#include "napi/background_job.h"
#include "napi/held_bytes.h"

namespace pindown {
namespace {

constexpr double microsecondsInSecond = 1e6;
constexpr double maxMicroseconds = 1e22;
constexpr uint64_t maxId = UINT32_MAX;
constexpr mode_t permissionBits = 07777;

// The cells of one file, as in lib/files/protocol/file-table.ts. Times are in microseconds.
struct File {
  double size;
  double mode;
  double modified;
  double user;
  double group;
  double changed;
  double links;
  double inode;

  void fail() { size = -1; }
  void markAbsent() { size = -2; }
  [[nodiscard]] bool failed() const { return size < 0; }
  [[nodiscard]] size_t length() const { return static_cast<size_t>(size); }
};
constexpr size_t cellsOfFile = sizeof(File) / sizeof(double);

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() { close(); }

  [[nodiscard]] int get() const { return number_; }
  bool close() { return number_ >= 0 && ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

// What a call works on. It is checked and held on JavaScript's thread, and then used on another.
struct Batch {
  // The paths are from this folder, which is opened for the job if it was given as the first of them.
  int folder = -1;
  std::string folderPath;
  bool followsLinks = false;
  std::vector<std::string> paths;
  std::vector<File> files;
  // The files' bytes, one after another.
  std::optional<HeldBytes> content;
  // For writing: how temporary names begin, and whether a file may take a name that another has.
  std::string stem;
  bool replaces = false;

  explicit Batch(const Call& call) {
    const auto text = call.argument(0, "paths").bytes();
    for (uint8_t *start = text.data, *end = text.data + text.length; start < end;) {
      uint8_t* stop = std::find(start, end, 0);
      paths.emplace_back(start, stop);
      start = stop == end ? end : stop + 1;
    }
    const auto descriptor = call.argument(2, "folder");
    if (!descriptor.isUndefined()) {
      folder = descriptor.integer<int>(INT32_MAX);
    } else if (!paths.empty()) {
      folderPath = std::move(paths.front());
      paths.erase(paths.begin());
    }
    const auto cells = call.argument(1, "cells").cells();
    files.resize(cells.length / cellsOfFile);
    if (files.empty() || paths.size() != files.size())
      throw RangeError("The paths and the cells must describe the same files.");
    std::memcpy(files.data(), cells.data, files.size() * sizeof(File));
  }

  void hold(const Argument& bytes) {
    size_t left = content.emplace(bytes).length();
    for (const File& file : files) left -= checkInteger(file.size, "size", left);
  }

  [[nodiscard]] uint8_t* bytes() const { return content ? content->data() : nullptr; }
};

double toMicroseconds(timespec time) {
  const long whole = time.tv_nsec / 1000;
  return static_cast<double>(time.tv_sec) * microsecondsInSecond + static_cast<double>(whole);
}

timespec toTimespec(double microseconds) {
  double rest = std::fmod(microseconds, microsecondsInSecond);
  if (rest < 0) rest += microsecondsInSecond;
  return {std::llround((microseconds - rest) / microsecondsInSecond), static_cast<long>(rest) * 1000};
}

bool isSameTime(timespec one, timespec other) {
  return one.tv_sec == other.tv_sec && one.tv_nsec == other.tv_nsec;
}

// Node rounds a time before 1970 the other way, so such a file is left to it.
bool describe(const struct stat& status, File& file) {
  file = {static_cast<double>(status.st_size),  static_cast<double>(status.st_mode & permissionBits),
          toMicroseconds(status.st_mtim),       static_cast<double>(status.st_uid),
          static_cast<double>(status.st_gid),   toMicroseconds(status.st_ctim),
          static_cast<double>(status.st_nlink), static_cast<double>(status.st_ino)};
  return S_ISREG(status.st_mode) && status.st_mtim.tv_sec >= 0;
}

void statAll(Batch& batch) {
  const int flags = batch.followsLinks ? 0 : AT_SYMLINK_NOFOLLOW;
  for (size_t index = 0; index < batch.files.size(); index++) {
    File& file = batch.files[index];
    struct stat status {};
    const bool exists = fstatat(batch.folder, batch.paths[index].c_str(), &status, flags) == 0;
    if (!exists && errno == ENOENT) {
      file.markAbsent();
    } else if (!exists || !describe(status, file)) {
      file.fail();
    }
  }
}

// A write through a mapping need not move the file's times, but it makes two readings differ.
bool readsTheSame(int descriptor, const uint8_t* bytes, size_t length) {
  std::vector<uint8_t> again(length);
  return pread(descriptor, again.data(), length, 0) == static_cast<ssize_t>(length) &&
         std::equal(again.begin(), again.end(), bytes);
}

// Succeeds if the file has the expected size, and nothing wrote to it meanwhile.
bool readWhole(int descriptor, File& file, uint8_t* into) {
  const auto size = static_cast<ssize_t>(file.size);
  struct stat before {};
  struct stat after {};
  if (fstat(descriptor, &before) != 0 || !describe(before, file) || before.st_size != size) return false;
  const Writer writer = writerOf(descriptor, before);
  if (writer == Writer::some) return false;
  // Files such as those in /proc claim to be empty and are not.
  uint8_t surplus = 0;
  if ((size > 0 ? pread(descriptor, into, file.length(), 0) : pread(descriptor, &surplus, 1, 0)) != size)
    return false;
  if (writer == Writer::unknown && !readsTheSame(descriptor, into, file.length())) return false;
  return fstat(descriptor, &after) == 0 && after.st_size == size &&
         isSameTime(after.st_mtim, before.st_mtim) && isSameTime(after.st_ctim, before.st_ctim);
}

void readAll(Batch& batch) {
  const int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | (batch.followsLinks ? 0 : O_NOFOLLOW);
  uint8_t* into = batch.bytes();
  for (size_t index = 0; index < batch.files.size(); index++) {
    File& file = batch.files[index];
    const size_t length = file.length();
    const Descriptor source(openat(batch.folder, batch.paths[index].c_str(), flags));
    if (!readWhole(source.get(), file, into)) file.fail();
    into += length;
  }
}

// An owner or group of -1, and a time that is not a number, are left as they are.
bool writeWhole(int descriptor, const File& file, const uint8_t* bytes) {
  if (file.size > 0 && write(descriptor, bytes, file.length()) != static_cast<ssize_t>(file.size))
    return false;
  // Starting every file's write-out now lets one commit of the journal serve all the syncs.
  sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
  const auto user = static_cast<uid_t>(static_cast<int64_t>(file.user));
  const auto group = static_cast<gid_t>(static_cast<int64_t>(file.group));
  if ((file.user >= 0 || file.group >= 0) && fchown(descriptor, user, group) != 0) return false;
  if (fchmod(descriptor, static_cast<mode_t>(file.mode)) != 0) return false;
  if (std::isnan(file.modified)) return true;
  // Some FUSE file systems ignore a call that leaves out the access time.
  const std::array<timespec, 2> times{timespec{std::time(nullptr), 0}, toTimespec(file.modified)};
  return futimens(descriptor, times.data()) == 0;
}

bool publish(const Batch& batch, const char* temporary, const char* name) {
  if (batch.replaces) return renameat(batch.folder, temporary, batch.folder, name) == 0;
  if (linkat(batch.folder, temporary, batch.folder, name, 0) != 0) return false;
  unlinkat(batch.folder, temporary, 0);
  return true;
}

// A file gets its name once it is whole and synced. The caller removes the temporary file of one that fails.
void writeAll(Batch& batch) {
  const int flags = O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC;
  const auto temporary = [&](size_t index) { return batch.stem + std::to_string(index) + ".part"; };
  std::vector<Descriptor> written;
  const uint8_t* bytes = batch.bytes();
  for (File& file : batch.files) {
    const size_t length = file.length();
    written.emplace_back(openat(batch.folder, temporary(written.size()).c_str(), flags, S_IRUSR | S_IWUSR));
    if (!writeWhole(written.back().get(), file, bytes)) file.fail();
    bytes += length;
  }
  // A rename would give the next sync something more to commit, so they all come last.
  for (size_t index = 0; index < written.size(); index++) {
    File& file = batch.files[index];
    if (file.failed() || fsync(written[index].get()) != 0 || !written[index].close()) file.fail();
  }
  for (size_t index = 0; index < written.size(); index++) {
    File& file = batch.files[index];
    if (!file.failed() && !publish(batch, temporary(index).c_str(), batch.paths[index].c_str())) file.fail();
  }
}

struct BatchJob {
  void run() {
    const bool opens = batch.folder < 0;
    const Descriptor opened(opens ? open(batch.folderPath.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC) : -1);
    if (opens) batch.folder = opened.get();
    work(batch);
  }

  [[nodiscard]] napi_value result(Napi::Env env) const {
    auto cells = Napi::Float64Array::New(env, batch.files.size() * cellsOfFile);
    std::memcpy(cells.Data(), batch.files.data(), cells.ByteLength());
    return cells;
  }

  Batch batch;
  void (*work)(Batch&) = nullptr;
};

napi_value start(napi_env env, Batch batch, void (*work)(Batch&)) {
  return BackgroundJob<BatchJob>::start(env, "pindown:files", std::move(batch), work);
}

}  // namespace

napi_value statFiles(const Call& call) {
  Batch batch(call);
  batch.followsLinks = call.argument(3, "followsLinks").boolean();
  return start(call.env, std::move(batch), statAll);
}

napi_value statFilesNow(const Call& call) {
  BatchJob job{Batch(call), statAll};
  job.batch.followsLinks = call.argument(3, "followsLinks").boolean();
  job.run();
  return job.result(call.env);
}

napi_value readFiles(const Call& call) {
  Batch batch(call);
  batch.followsLinks = call.argument(3, "followsLinks").boolean();
  batch.hold(call.argument(4, "content"));
  return start(call.env, std::move(batch), readAll);
}

napi_value writeFiles(const Call& call) {
  Batch batch(call);
  batch.stem = call.argument(4, "stem").text();
  batch.replaces = call.argument(5, "replaces").boolean();
  batch.hold(call.argument(3, "content"));
  for (const File& file : batch.files) {
    checkInteger(file.mode, "mode", permissionBits);
    checkInteger(file.user + 1, "user", maxId + 1);
    checkInteger(file.group + 1, "group", maxId + 1);
    if (std::abs(file.modified) >= maxMicroseconds) throw RangeError("A file's time is out of range.");
  }
  return start(call.env, std::move(batch), writeAll);
}

}  // namespace pindown
