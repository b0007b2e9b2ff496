#include "file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <system_error>
#include <tuple>
#include <utility>

#include "guard.h"

namespace tfra {
namespace {

constexpr int kMaxKeptMappings = 30000;  // Linux allows a process 65,530 by default
std::atomic<int> live_mappings{0};

int64_t nanoseconds(const timespec& time) {
  return time.tv_sec * int64_t{1000000000} + time.tv_nsec;
}

// The rule of `FileStamp.is_current` in tfra/storage/stamps.py.
bool matches(const FileStamp& stamp, const struct stat& status) {
  return status.st_size == stamp.size && nanoseconds(status.st_mtim) == stamp.mtime_ns &&
         (static_cast<int64_t>(status.st_ino) == stamp.inode ||
          nanoseconds(status.st_ctim) == stamp.ctime_ns);
}

Unavailable changed(const FileStamp& stamp) {
  return Unavailable(stamp.name +
                     ": the file was changed, moved or deleted after the dataset was made. "
                     "Make the dataset again.");
}

Unavailable unmappable(const FileStamp& stamp, int error) {
  return Unavailable(stamp.name + ": cannot map the file (" +
                     std::generic_category().message(error) +
                     "). backend=\"python\" reads HDF5 without a map.");
}

void make_writable(uint8_t* start, size_t size) {
  constexpr int kPopulate = 23;  // MADV_POPULATE_WRITE, which older headers lack
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  const uintptr_t lead = reinterpret_cast<uintptr_t>(start) % page;
  if (mprotect(start - lead, lead + size, PROT_READ | PROT_WRITE)) throw std::bad_alloc();
  madvise(start - lead, lead + size, kPopulate);  // quicker than a fault for each page
}

int64_t disk_activity() {
  rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_inblock + usage.ru_majflt;
}

}  // namespace

Coldness::Watch::Watch(Coldness& coldness) : coldness_(coldness), activity_(disk_activity()) {}

Coldness::Watch::~Watch() {
  if (disk_activity() != activity_) coldness_.batches_left_ = kQuietBatchesUntilWarm;
}

void FileStamp::check() const {
  if (is_remote()) return;  // Each fetch checks.
  struct stat status;
  if (stat(path.c_str(), &status) != 0 || !matches(*this, status)) throw changed(*this);
}

Mapping::Mapping(const FileStamp& stamp) {
  install_bus_guard();
  if (stamp.is_remote()) {
    const size_t size = std::max<int64_t>(stamp.size, 1);
    void* start =
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw unmappable(stamp, errno);
    bytes_ = {static_cast<const uint8_t*>(start), size};
    ++live_mappings;
    return;
  }
  const int descriptor = open(stamp.path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw errno == ENOENT ? changed(stamp) : unmappable(stamp, errno);
  struct stat status;
  const bool same = fstat(descriptor, &status) == 0 && matches(stamp, status);
  void* start = nullptr;
  if (same && stamp.size) start = mmap(nullptr, stamp.size, PROT_READ, MAP_SHARED, descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (!same) throw changed(stamp);
  if (start == MAP_FAILED) throw unmappable(stamp, error);
  bytes_ = {static_cast<const uint8_t*>(start), static_cast<size_t>(stamp.size)};
  // We say what comes next. The kernel's guess, the neighbours, would be wasted.
  if (start) madvise(start, bytes_.size, MADV_RANDOM);
  ++live_mappings;
}

Mapping::~Mapping() {
  if (bytes_.data) munmap(const_cast<uint8_t*>(bytes_.data), bytes_.size);
  --live_mappings;
}

bool has_room_to_map(size_t files) { return live_mappings + files <= kMaxKeptMappings; }

void will_need(View mapped) {
  // One request is cut to the disk's read-ahead size, which is 128 KiB by default.
  constexpr uintptr_t kPiece = 128 << 10;
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  if (!mapped.size) return;
  const auto start = reinterpret_cast<uintptr_t>(mapped.data), end = start + mapped.size;
  for (uintptr_t at = start - start % page; at < end; at += kPiece) {
    madvise(reinterpret_cast<void*>(at), std::min(kPiece, end - at), MADV_WILLNEED);
  }
}

std::shared_ptr<const Mapping> File::map() {
  std::lock_guard lock(mutex_);
  if (kept_) return kept_;
  auto mapping = std::make_shared<const Mapping>(stamp);
  if (live_mappings <= kMaxKeptMappings && !stamp.is_remote()) kept_ = mapping;
  return mapping;
}

void File::unmap() {
  std::lock_guard lock(mutex_);
  kept_.reset();
}

void FilesInUse::need(size_t number, File& file, View part, uint8_t* to) {
  if (!file.stamp.is_remote() || !part.size) return;
  const auto mapped = const_cast<uint8_t*>(part.data);
  const Need next{
      {int64_t(number), mapped - bytes(file).data, int64_t(part.size), to ? to : mapped}, mapped};
  Need* last = needed_.empty() ? nullptr : &needed_.back();
  if (last && last->file == next.file && last->offset + last->size == next.offset &&
      last->to + last->size == next.to) {
    last->size += next.size;
  } else {
    needed_.push_back(next);
  }
}

void FilesInUse::fetch_needed() {
  constexpr int64_t kCheaperThanARequest = 16 << 10;
  std::vector<Need> needs = std::exchange(needed_, {}), copies;
  std::sort(needs.begin(), needs.end(), [](const Need& a, const Need& b) {
    return std::tie(a.file, a.offset) < std::tie(b.file, b.offset);
  });
  std::vector<Range> requests;
  for (auto first = needs.begin(), last = first; first != needs.end(); first = last) {
    Range& joined = requests.emplace_back(*first);
    while (++last != needs.end() && last->file == joined.file &&
           last->offset <= joined.offset + joined.size + kCheaperThanARequest) {
      joined.size = std::max(joined.size, last->offset + last->size - joined.offset);
      joined.to = first->mapped;
    }
    if (joined.to != first->mapped) continue;
    make_writable(joined.to, joined.size);
    copies.insert(copies.end(), first, last);
  }
  if (!requests.empty()) fetch_(requests);
  for (const Need& each : copies) {
    if (each.to != each.mapped) std::memcpy(each.to, each.mapped, each.size);
  }
}

void FilesInUse::look_up(File& file) {
  if (file.stamp.is_remote() && !fetch_) throw Unavailable(file.stamp.name + " is not fetched");
  auto& mapping = mappings_[&file];
  if (!mapping) mapping = file.map();
  last_ = &file;
  last_bytes_ = mapping->bytes();
}

void FilesInUse::check_unchanged() const {
  for (const auto& [file, mapping] : mappings_) file->stamp.check();
}

}  // namespace tfra
