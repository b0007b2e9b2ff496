#include "store_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <tuple>

#include "guard.h"
#include "tfrecord.h"

namespace tfra {
namespace {

constexpr char kHeader[16] = "TFRASTOR\1";  // and version 1
constexpr uint64_t kLogEndAt = 16, kCapacityAt = 24, kTableAt = 4096;
constexpr int64_t kLogLock = 0;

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

uint64_t number_at(int descriptor, uint64_t offset) {
  uint64_t number = 0;
  if (pread(descriptor, &number, sizeof number, offset) < 0) throw last_error();
  return number % (uint64_t{1} << 62);
}

}  // namespace

ByteLocks::ByteLocks(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDWR | O_CLOEXEC)) {
  if (descriptor_ < 0) throw last_error();
}

// Closing is not enough, since a child may have been forked meanwhile.
ByteLocks::~ByteLocks() {
  struct flock all{F_UNLCK, SEEK_SET, 0, 0, 0};
  fcntl(descriptor_, F_OFD_SETLK, &all);
  close(descriptor_);
}

bool ByteLocks::take(int64_t number, bool wait) {
  struct flock byte{F_WRLCK, SEEK_SET, number, 1, 0};
  while (fcntl(descriptor_, wait ? F_OFD_SETLKW : F_OFD_SETLK, &byte)) {
    if (errno == EAGAIN) return false;
    if (errno != EINTR) throw last_error();
  }
  return true;
}

StoreFile::StoreFile(const std::string& path, Integers numbers) {
  View words{reinterpret_cast<const uint8_t*>(numbers.data), numbers.size * sizeof(int64_t)};
  for (uint64_t* word : {&key_, &length_, &capacity_}) *word = next_count(words);
  log_start_ = kTableAt + (times(length_, kCountBytes) + kTableAt - 1) / kTableAt * kTableAt;
  bool fixed = true;
  while (words.size) {
    Field field{next_count(words), next_count(words) != 0, {}};
    for (uint64_t rank = next_count(words); rank > 0; --rank) {
      field.items = times(field.items, field.shape.emplace_back(next_count(words)));
    }
    fixed = fixed && field.item_bytes && !field.varies;
    fixed_bytes_ = plus(fixed_bytes_, times(field.items, field.item_bytes));
    fields_.push_back(field);
  }
  fixed_bytes_ = fixed ? fixed_bytes_ + kChecksumBytes : 0;
  if (path.empty()) memory_owner_ = getpid();
  descriptor_ = path.empty() ? syscall(SYS_memfd_create, "tfra", MFD_CLOEXEC)
                             : open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw last_error();
  try {
    prepare();
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

void StoreFile::prepare() {
  ByteLocks lock(path());
  lock.take(kLogLock, true);
  write_all(descriptor_, kHeader, sizeof kHeader, 0);
  if (file_size(descriptor_) < log_start_ && ftruncate(descriptor_, log_start_)) throw last_error();
  if (const uint64_t chosen = number_at(descriptor_, kCapacityAt); capacity_ && chosen) {
    capacity_ = chosen;
  }
  write_all(descriptor_, &capacity_, sizeof capacity_, kCapacityAt);
}

StoreFile::~StoreFile() {
  // A forked child would keep the memory.
  if (memory_owner_ == getpid()) std::ignore = ftruncate(descriptor_, 0);
  close(descriptor_);
}

std::string StoreFile::path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

uint64_t StoreFile::log_bytes() const {
  return std::max(file_size(descriptor_), log_start_) - log_start_;
}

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

// Gives `write` each piece of a record that follows its checksum and its size.
template <class Write>
void StoreFile::encode(const Records& records, size_t row, Write&& write) const {
  const auto write_count = [&](uint64_t count) {
    write(View{reinterpret_cast<const uint8_t*>(&count), kCountBytes});
  };
  for (size_t f = 0; f < fields_.size(); ++f) {
    const Field& field = fields_[f];
    const Values& values = records.fields.at(f);
    const uint64_t first = field.varies ? values.starts.at(row) : row * field.items;
    const uint64_t count = field.varies ? values.starts.at(row + 1) - first : field.items;
    if (field.varies) write_count(count);
    write(values.numbers.part(first * field.item_bytes, count * field.item_bytes));
    for (uint64_t i = first; !field.item_bytes && i < first + count; ++i) {
      write_count(values.strings.at(i).size);
      write(values.strings[i]);
    }
  }
}

uint64_t StoreFile::sealed_size(const Records& records, size_t row) const {
  if (fixed_bytes_) return fixed_bytes_;
  uint64_t size = kChecksumBytes + kCountBytes;
  encode(records, row, [&](View piece) { size += piece.size; });
  return size;
}

void StoreFile::seal(const Records& records, size_t row, uint64_t size, uint8_t* to) const {
  uint8_t* end = to + kChecksumBytes;
  if (!fixed_bytes_) end = std::copy_n(reinterpret_cast<const uint8_t*>(&size), kCountBytes, end);
  encode(records, row, [&](View piece) { end = std::copy_n(piece.data, piece.size, end); });
  const View body{to + kChecksumBytes, size - kChecksumBytes};
  const uint32_t sum = crc32c(first_checksum(records.indices.data[row]), body);
  std::memcpy(to, &sum, sizeof sum);
}

Buffer StoreFile::sealed(const Records& records, const std::vector<size_t>& rows) const {
  uint64_t total = 0;
  for (const size_t row : rows) total += sealed_size(records, row);
  Buffer all(total);
  uint8_t* to = all.data.get();
  for (const size_t row : rows) {
    const uint64_t size = sealed_size(records, row);
    seal(records, row, size, to);
    to += size;
  }
  return all;
}

// Where in the log so many bytes can go.
uint64_t StoreFile::claim(uint64_t size) const {
  if (!capacity_) return log_bytes();
  if (size > capacity_) throw std::system_error(EMSGSIZE, std::generic_category());
  uint64_t at = number_at(descriptor_, kLogEndAt);
  if (at % capacity_ + size > capacity_) at += capacity_ - at % capacity_;
  const uint64_t end = at + size;
  write_all(descriptor_, &end, sizeof end, kLogEndAt);
  return at;
}

void StoreFile::put(const Records& records) const {
  constexpr uint64_t kPieceBytes = 256 << 10;  // which stay in the processor's cache until written
  const Integers indices = records.indices;
  std::vector<uint64_t> sizes, addresses;
  uint64_t total = 0;
  for (size_t row = 0; row < indices.size; ++row) {
    if (static_cast<uint64_t>(indices.data[row]) >= length_) {
      throw std::out_of_range("no such record");
    }
    total += sizes.emplace_back(sealed_size(records, row));
  }
  Buffer piece(std::min(total, kPieceBytes));
  ByteLocks lock(path());
  lock.take(kLogLock, true);
  size_t row = 0;
  for (uint64_t at = claim(total), held; row < indices.size; at += held) {
    if (piece.size < sizes[row]) piece = Buffer(sizes[row]);
    for (held = 0; row < indices.size && held + sizes[row] <= piece.size; held += sizes[row++]) {
      addresses.push_back(at + held + 1);
      seal(records, row, sizes[row], piece.data.get() + held);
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
