#include "store_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "guard.h"
#include "tfrecord.h"

namespace tfra {
namespace {

constexpr uint64_t kLogEndAt = 16, kTableAt = 4096;

std::system_error last_error() { return {errno, std::generic_category()}; }

uint64_t file_size(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 ? status.st_size : 0;
}

void write_all(int descriptor, const void* bytes, size_t size, uint64_t offset) {
  for (size_t done = 0; done < size;) {
    const ssize_t more =
        pwrite(descriptor, static_cast<const char*>(bytes) + done, size - done, offset + done);
    if (more < 0 && errno != EINTR) throw last_error();
    done += std::max<ssize_t>(more, 0);
  }
}

// `Store.locked(0)` of tfra/storage/diskcache/store.py.
class LogLock {
 public:
  explicit LogLock(const std::string& path) : own_(open(path.c_str(), O_RDWR | O_CLOEXEC)) {
    if (own_ < 0) throw last_error();
    while (set(F_WRLCK)) {
      if (errno == EINTR) continue;
      const auto error = last_error();
      close(own_);
      throw error;
    }
  }
  ~LogLock() {
    set(F_UNLCK);  // Closing is not enough, since a child may have been forked meanwhile.
    close(own_);
  }

 private:
  int set(short type) const {
    struct flock first_byte{type, SEEK_SET, 0, 1, 0};
    return fcntl(own_, F_OFD_SETLKW, &first_byte);
  }

  int own_;
};

}  // namespace

StoreFile::StoreFile(int descriptor, Integers numbers) {
  View words{reinterpret_cast<const uint8_t*>(numbers.data), numbers.size * sizeof(int64_t)};
  for (uint64_t* field : {&key_, &length_, &log_start_, &capacity_}) *field = next_count(words);
  bool fixed = true;
  while (words.size) {
    Part part{next_count(words), next_count(words) != 0, {}};
    for (uint64_t rank = next_count(words); rank > 0; --rank) {
      part.items = times(part.items, part.shape.emplace_back(next_count(words)));
    }
    fixed = fixed && part.item_bytes && !part.varies;
    fixed_bytes_ = plus(fixed_bytes_, times(part.items, part.item_bytes));
    parts_.push_back(part);
  }
  fixed_bytes_ = fixed ? fixed_bytes_ + kChecksumBytes : 0;
  descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (descriptor_ < 0) throw Unavailable("the process has too many open files");
}

StoreFile::~StoreFile() { close(descriptor_); }

std::string StoreFile::path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

// It reaches beyond the file's end, so that the file can grow into it.
std::shared_ptr<const uint8_t> StoreFile::mapping_of(uint64_t size) {
  install_bus_guard();
  std::lock_guard lock(mutex_);
  if (mapping_ && size <= mapped_bytes_) return mapping_;
  const uint64_t room = 2 * size + 1;
  void* start = mmap(nullptr, room, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  madvise(start, room, MADV_RANDOM);
  mapping_.reset(static_cast<uint8_t*>(start), [room](uint8_t* bytes) { munmap(bytes, room); });
  mapped_bytes_ = room;
  return mapping_;
}

StoreFile::Located StoreFile::locate(Integers indices) {
  const uint64_t bytes = file_size(descriptor_);
  Located found{mapping_of(bytes), {}, std::vector<View>(indices.size)};
  const View file = found.file = {found.mapping.get(), bytes};
  for (size_t i = 0; i < indices.size; ++i) {
    if (static_cast<uint64_t>(indices.data[i]) >= length_)
      throw std::out_of_range("no such record");
    __builtin_prefetch(file.data + kTableAt + indices.data[i] * kCountBytes);
  }
  if (file.size < log_start_) return found;
  const View log = file.from(log_start_);
  try {
    guarded([&] {
      const auto end = file.little<uint64_t>(kLogEndAt);
      for (size_t i = 0; i < indices.size; ++i) {
        uint64_t at = file.little<uint64_t>(kTableAt + indices.data[i] * kCountBytes) - 1;
        if (capacity_ && (at >= end || end - at > capacity_)) continue;  // overwritten since
        if (capacity_) at %= capacity_;
        if (at >= log.size || (!fixed_bytes_ && log.size - at < kChecksumBytes + kCountBytes)) {
          continue;
        }
        const uint64_t size = size_of(log.from(at));
        if (size > log.size - at) continue;
        prefetch_ends(found.records[i] = log.part(at, size));
      }
    });
  } catch (const Damaged&) {
    // The file was cut short. The rest count as absent.
  }
  return found;
}

uint64_t StoreFile::size_of(View record) const {
  return fixed_bytes_ ? fixed_bytes_ : record.little<uint64_t>(kChecksumBytes);
}

// So a record is sound only in its own store and at its own index.
uint32_t StoreFile::first_checksum(int64_t index) const {
  const uint64_t words[] = {key_, static_cast<uint64_t>(index)};
  return crc32c(0, {reinterpret_cast<const uint8_t*>(words), sizeof words});
}

uint64_t StoreFile::Records::sealed_bytes() const {
  uint64_t bytes = indices.size * kChecksumBytes;
  for (const View strip : strips) bytes += strip.size;
  return bytes;
}

uint64_t StoreFile::next_size(const Records& records) const {
  return fixed_bytes_ ? fixed_bytes_ : records.strips[0].little<uint64_t>(0);
}

void StoreFile::seal_next(Records& records, uint8_t* to) const {
  const View body{to + kChecksumBytes, next_size(records) - kChecksumBytes};
  uint8_t* end = to + kChecksumBytes;
  for (size_t p = 0; p < records.strips.size(); ++p) {
    const uint64_t size = fixed_bytes_ ? parts_[p].bytes() : body.size;
    end = std::copy_n(next(records.strips[p], size).data, size, end);
  }
  const uint32_t sum = crc32c(first_checksum(*records.indices.data), body);
  std::memcpy(to, &sum, sizeof sum);
  records.indices = {records.indices.data + 1, records.indices.size - 1};
}

void StoreFile::seal(Records records, uint8_t* to) const {
  for (uint64_t size; records.indices.size; to += size) {
    size = next_size(records);
    seal_next(records, to);
  }
}

// Where in the log so many bytes can go.
uint64_t StoreFile::claim(uint64_t size) const {
  if (!capacity_) return std::max(file_size(descriptor_), log_start_) - log_start_;
  uint64_t at = 0;
  if (pread(descriptor_, &at, sizeof at, kLogEndAt) < 0) throw last_error();
  at %= uint64_t{1} << 62;
  if (at % capacity_ + size > capacity_) at += capacity_ - at % capacity_;
  const uint64_t end = at + size;
  write_all(descriptor_, &end, sizeof end, kLogEndAt);
  return at;
}

void StoreFile::put(Records records) const {
  constexpr uint64_t kPieceBytes = 256 << 10;  // which stay in the processor's cache until written
  const Integers indices = records.indices;
  std::vector<uint64_t> addresses;
  Buffer piece(kPieceBytes);
  const LogLock lock(path());
  for (uint64_t at = claim(records.sealed_bytes()), held; records.indices.size; at += held) {
    if (piece.size < next_size(records)) piece = Buffer(next_size(records));
    for (held = 0; records.indices.size && held + next_size(records) <= piece.size;) {
      addresses.push_back(at + held + 1);
      seal_next(records, piece.data.get() + std::exchange(held, held + next_size(records)));
    }
    write_all(descriptor_, piece.data.get(), held, log_start_ + (capacity_ ? at % capacity_ : at));
  }
  for (size_t first = 0, last = 0; first < indices.size; first = last) {
    while (++last < indices.size && indices.data[last] == indices.data[last - 1] + 1) continue;
    write_all(descriptor_, &addresses[first], (last - first) * kCountBytes,
              kTableAt + indices.data[first] * kCountBytes);
  }
}

}  // namespace tfra
