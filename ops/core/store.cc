#include "store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <system_error>
#include <utility>

#include "direct.h"
#include "guard.h"
#include "tfrecord.h"

namespace tfra {
namespace {

constexpr uint64_t kLogEndAt = 16, kTableAt = 4096, kChecksumBytes = 4, kCountBytes = 8;

std::mutex stores_mutex;
auto& stores = *new std::map<int64_t, std::shared_ptr<Store>>;  // outlives threads at exit

// Takes `size` bytes off the front.
View next(View& rest, uint64_t size) {
  const View front = rest.part(0, size);
  rest = rest.from(size);
  return front;
}

uint64_t next_count(View& rest) { return next(rest, kCountBytes).little<uint64_t>(0); }

std::system_error last_error() { return {errno, std::generic_category()}; }

std::string path_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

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

// `Store.locked(0)` of tfra/diskcache/store.py.
class LogLock {
 public:
  explicit LogLock(int descriptor) : own_(open(path_of(descriptor).c_str(), O_RDWR | O_CLOEXEC)) {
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

// It reaches beyond the file's end, so that the file can grow into it.
class Store::Map {
 public:
  Map(int descriptor, uint64_t size) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    madvise(start, size, MADV_RANDOM);
    bytes = {static_cast<const uint8_t*>(start), size};
  }
  ~Map() { munmap(const_cast<uint8_t*>(bytes.data), bytes.size); }

  View bytes;
  mutable std::atomic<uint64_t> file_size{0};
};

Store::Store(int descriptor, Integers numbers, Filler filler) : filler_(std::move(filler)) {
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

Store::~Store() { close(descriptor_); }

void Store::add(int64_t id, std::shared_ptr<Store> store) {
  std::lock_guard lock(stores_mutex);
  stores[id] = std::move(store);
}

std::shared_ptr<Store> Store::find(int64_t id) {
  std::lock_guard lock(stores_mutex);
  const auto found = stores.find(id);
  if (found != stores.end()) return found->second;
  throw Unavailable("cached, staged and remote records are read only while their dataset lives");
}

void Store::remove(int64_t id) {
  std::lock_guard lock(stores_mutex);
  stores.erase(id);
}

std::shared_ptr<const Store::Map> Store::map() {
  install_bus_guard();
  const uint64_t size = file_size(descriptor_);
  std::lock_guard lock(mutex_);
  if (!map_ || map_->bytes.size < size) map_ = std::make_shared<Map>(descriptor_, 2 * size + 1);
  map_->file_size = size;
  return map_;
}

uint64_t Store::size_of(View record) const {
  return fixed_bytes_ ? fixed_bytes_ : record.little<uint64_t>(kChecksumBytes);
}

// So a record is sound only in its own store and at its own index.
uint32_t Store::first_checksum(int64_t index) const {
  const uint64_t words[] = {key_, static_cast<uint64_t>(index)};
  return crc32c(0, {reinterpret_cast<const uint8_t*>(words), sizeof words});
}

uint64_t Store::Records::sealed_bytes() const {
  uint64_t bytes = indices.size * kChecksumBytes;
  for (const View strip : strips) bytes += strip.size;
  return bytes;
}

uint64_t Store::next_size(const Records& records) const {
  return fixed_bytes_ ? fixed_bytes_ : records.strips[0].little<uint64_t>(0);
}

void Store::seal_next(Records& records, uint8_t* to) const {
  const View body{to + kChecksumBytes, next_size(records) - kChecksumBytes};
  uint8_t* end = to + kChecksumBytes;
  for (size_t p = 0; p < records.strips.size(); ++p) {
    const uint64_t size = fixed_bytes_ ? parts_[p].items * parts_[p].item_bytes : body.size;
    end = std::copy_n(next(records.strips[p], size).data, size, end);
  }
  const uint32_t sum = crc32c(first_checksum(*records.indices.data), body);
  std::memcpy(to, &sum, sizeof sum);
  records.indices = {records.indices.data + 1, records.indices.size - 1};
}

void Store::seal(Records records, uint8_t* to) const {
  for (uint64_t size; records.indices.size; to += size) {
    size = next_size(records);
    seal_next(records, to);
  }
}

// Where in the log so many bytes can go.
uint64_t Store::claim(uint64_t size) const {
  if (!capacity_) return std::max(file_size(descriptor_), log_start_) - log_start_;
  if (size > capacity_) throw std::system_error(EFBIG, std::generic_category());
  uint64_t at = 0;
  if (pread(descriptor_, &at, sizeof at, kLogEndAt) < 0) throw last_error();
  at %= uint64_t{1} << 62;
  if (at % capacity_ + size > capacity_) at += capacity_ - at % capacity_;
  const uint64_t end = at + size;
  write_all(descriptor_, &end, sizeof end, kLogEndAt);
  return at;
}

void Store::put(Records records) const {
  constexpr uint64_t kPieceBytes = 256 << 10;  // which stay in the processor's cache until written
  const Integers indices = records.indices;
  std::vector<uint64_t> addresses;
  Buffer piece(kPieceBytes);
  const LogLock lock(descriptor_);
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

// An empty view for each record that the table does not have.
std::vector<View> Store::locate(const Map& map, const std::vector<int64_t>& indices) const {
  const View file = map.bytes.part(0, map.file_size);
  std::vector<View> records(indices.size());
  for (const int64_t index : indices) {
    if (static_cast<uint64_t>(index) >= length_) throw std::out_of_range("no such record");
    __builtin_prefetch(map.bytes.data + kTableAt + index * kCountBytes);
  }
  if (file.size < log_start_) return records;
  const View log = file.from(log_start_);
  try {
    guarded([&] {
      const auto end = file.little<uint64_t>(kLogEndAt);
      for (size_t i = 0; i < indices.size(); ++i) {
        uint64_t at = file.little<uint64_t>(kTableAt + indices[i] * kCountBytes) - 1;
        if (capacity_ && (at >= end || end - at > capacity_)) continue;  // overwritten since
        if (capacity_) at %= capacity_;
        if (at >= log.size || (!fixed_bytes_ && log.size - at < kChecksumBytes + kCountBytes)) {
          continue;
        }
        __builtin_prefetch(log.data + at, 0, 1);
        const uint64_t size = size_of(log.from(at));
        if (size > log.size - at) continue;
        records[i] = log.part(at, size);
        __builtin_prefetch(log.data + at + size - 1, 0, 1);
      }
    });
  } catch (const Damaged&) {
    // The file was cut short. The rest count as absent.
  }
  return records;
}

// Returns the places of those that `take` did not get, or did not find sound.
std::vector<size_t> Store::take_stored(const std::vector<int64_t>& indices, double cached_share,
                                       const Take& take) {
  const auto held = map();
  std::vector<View> records = locate(*held, indices);
  DirectReads direct;
  if (cached_share < 1) {
    const std::string path = path_of(descriptor_);
    const View file = held->bytes.part(0, held->file_size);
    for (View& record : records) direct.add(path, file, cached_share, record);
    direct.run();
  }
  // A checksum right behind its copy would wait for memory. Later, it runs while others wait.
  constexpr size_t kLag = 4;
  std::vector<size_t> left;
  for (size_t i = 0; i < records.size() + kLag; ++i) {
    if (i + 1 < records.size()) prefetch(records[i + 1]);
    if (i >= kLag && !(records[i - kLag].size && take.is_sound(i - kLag))) left.push_back(i - kLag);
    try {
      if (i < records.size() && records[i].size) take.copy(i, records[i]);
    } catch (const Damaged&) {
      records[i] = {};  // It is filled again.
    }
  }
  return left;
}

void Store::take_all(Integers indices, double cached_share, const Take& take) {
  std::vector<size_t> places(indices.size);
  std::iota(places.begin(), places.end(), 0);
  std::vector<int64_t> wanted(indices.data, indices.data + indices.size);
  for (const Need need : {Need::kNow, Need::kAtLast}) {
    const Coldness::Watch watch(coldness_);
    const auto left = take_stored(wanted, cached_share,
                                  {[&](size_t i, View record) { take.copy(places[i], record); },
                                   [&](size_t i) { return take.is_sound(places[i]); }});
    if (left.empty()) return;
    for (size_t i = 0; i < left.size(); ++i) wanted[i] = indices.data[places[i] = places[left[i]]];
    wanted.resize(left.size());
    View given = filler_(wanted, need);
    if (!given.size && need == Need::kNow) continue;
    for (size_t i = 0; i < wanted.size(); ++i) {
      take.copy(places[i], next(given, size_of(given)));
      require(take.is_sound(places[i]), "a record was filled wrongly");
    }
    return;
  }
}

Store::Take Store::whole_copies(Integers indices, std::vector<Buffer>& copies) const {
  return {[&copies](size_t row, View record) {
            copies[row] = Buffer(record.size);
            guarded_copy(copies[row].data.get(), record);
          },
          [this, indices, &copies](size_t row) {
            const View record = copies[row].view();
            return record.size >= kChecksumBytes &&
                   record.little<uint32_t>(0) ==
                       crc32c(first_checksum(indices.data[row]), record.from(kChecksumBytes));
          }};
}

std::vector<int64_t> Store::missing(Integers indices) {
  const std::vector<int64_t> wanted(indices.data, indices.data + indices.size);
  std::vector<Buffer> copies(indices.size);
  std::vector<int64_t> found;
  for (const size_t i : take_stored(wanted, 1, whole_copies(indices, copies))) {
    found.push_back(wanted[i]);
  }
  return found;
}

void Store::read_fixed(Integers indices, double cached_share, Outputs& outputs) {
  std::vector<uint8_t*> tensors;
  for (const Part& part : parts_) {
    std::vector<int64_t> shape = part.shape;
    shape.insert(shape.begin(), indices.size);
    tensors.push_back(outputs.add_numbers(tensors.size(), shape, part.item_bytes));
  }
  std::vector<uint32_t> stored(indices.size);
  const auto copy = [&](size_t row, View record) {
    guarded([&] {
      stored[row] = next(record, kChecksumBytes).little<uint32_t>(0);
      for (size_t p = 0; p < parts_.size(); ++p) {
        const View from = next(record, parts_[p].items * parts_[p].item_bytes);
        copy_bytes(tensors[p] + row * from.size, from.data, from.size);
      }
    });
  };
  const auto is_sound = [&](size_t row) {
    uint32_t sum = first_checksum(indices.data[row]);
    for (size_t p = 0; p < parts_.size(); ++p) {
      const uint64_t size = parts_[p].items * parts_[p].item_bytes;
      sum = crc32c(sum, {tensors[p] + row * size, size});
    }
    return sum == stored[row];
  };
  take_all(indices, cached_share, {copy, is_sound});
}

void Store::read_varying(Integers indices, double cached_share, Outputs& outputs) {
  std::vector<Buffer> copies(indices.size);
  take_all(indices, cached_share, whole_copies(indices, copies));
  std::vector<View> rests;
  for (const Buffer& copy : copies) rests.push_back(copy.view().from(kChecksumBytes + kCountBytes));
  for (size_t slot = 0; slot < parts_.size(); ++slot) {
    const Part& part = parts_[slot];
    std::vector<uint64_t> counts;
    uint64_t total = 0;
    for (View& rest : rests) {
      total = plus(total, counts.emplace_back(part.varies ? next_count(rest) : part.items));
    }
    std::vector<int64_t> shape = part.shape;
    shape.insert(shape.begin(), part.varies ? total : indices.size);
    uint8_t* to = nullptr;
    if (part.item_bytes) {
      to = outputs.add_numbers(slot, shape, part.item_bytes);
    } else {
      outputs.add_strings(slot, shape);
    }
    for (size_t row = 0; row < rests.size(); ++row) {
      if (part.item_bytes) {
        const View numbers = next(rests[row], times(counts[row], part.item_bytes));
        to = std::copy_n(numbers.data, numbers.size, to);
      }
      for (uint64_t i = 0; !part.item_bytes && i < counts[row]; ++i) {
        const View text = next(rests[row], next_count(rests[row]));
        copy_bytes(outputs.next_string(text.size), text.data, text.size);
      }
    }
  }
}

void Store::read(Integers indices, double cached_share, Outputs& outputs) {
  fixed_bytes_ ? read_fixed(indices, cached_share, outputs)
               : read_varying(indices, cached_share, outputs);
}

void Store::read_ahead(Integers indices, double cached_share) {
  if (!coldness_.counts_down()) return;
  const Coldness::Watch watch(coldness_);
  const auto held = map();
  const View file = held->bytes.part(0, held->file_size);
  for (const View record : locate(*held, {indices.data, indices.data + indices.size})) {
    if (!is_read_directly(file, cached_share, record)) will_need(record);
  }
}

void Store::fill_ahead(Integers indices) {
  constexpr size_t kRememberedRuns = 512;
  const std::vector<View> records = locate(*map(), {indices.data, indices.data + indices.size});
  std::vector<int64_t> unasked;
  std::unique_lock lock(mutex_);
  for (size_t i = 0; i < indices.size; ++i) {
    if (records[i].size) continue;
    const auto run = coming_.upper_bound(indices.data[i]);
    if (run == coming_.end() || indices.data[i] < run->second) unasked.push_back(indices.data[i]);
  }
  if (unasked.empty()) return;
  lock.unlock();
  View runs = filler_(unasked, Need::kSoon);
  lock.lock();
  while (runs.size) {
    const int64_t first = next_count(runs), end = next_count(runs);
    if (coming_.insert_or_assign(end, first).second) oldest_first_.push_back(end);
  }
  for (; oldest_first_.size() > kRememberedRuns; oldest_first_.pop_front()) {
    coming_.erase(oldest_first_.front());
  }
}

}  // namespace tfra
