#include "store.h"

#include <algorithm>
#include <numeric>
#include <system_error>
#include <unordered_map>
#include <unordered_set>

#include "direct.h"
#include "guard.h"
#include "tfrecord.h"

namespace tfra {

// It is never destroyed, since threads may still run at exit.
Registry<Store>& open_stores = *new Registry<Store>(
    "cached, staged and remote records are read only while their dataset lives");

// Returns the places of those that `take` did not get, or did not find sound.
std::vector<size_t> Store::take_stored(const std::vector<int64_t>& indices, double cached_share,
                                       const Take& take) {
  StoreFile::Located found = file.locate({indices.data(), indices.size()});
  std::vector<View>& records = found.records;
  DirectReads direct;
  if (cached_share < 1) {
    const std::string path = file.path();
    for (View& record : records) direct.add(path, found.file, cached_share, record);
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

bool Store::take_all(Integers indices, double cached_share, const Filler& filler,
                     const Take& take) {
  std::vector<size_t> places(indices.size);
  std::iota(places.begin(), places.end(), 0);
  std::vector<int64_t> wanted(indices.data, indices.data + indices.size);
  for (const Need need : {Need::kNow, Need::kAtLast}) {
    const Coldness::Watch watch(coldness_);
    const auto left = take_stored(wanted, cached_share,
                                  {[&](size_t i, View record) { take.copy(places[i], record); },
                                   [&](size_t i) { return take.is_sound(places[i]); }});
    if (left.empty() || !filler) return left.empty();
    for (size_t i = 0; i < left.size(); ++i) wanted[i] = indices.data[places[i] = places[left[i]]];
    wanted.resize(left.size());
    View given = filler(wanted, need);
    for (size_t i = 0; need == Need::kAtLast && i < wanted.size(); ++i) {
      take.copy(places[i], next(given, file.size_of(given)));
      require(take.is_sound(places[i]), "a record was filled wrongly");
    }
  }
  return true;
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
                       crc32c(file.first_checksum(indices.data[row]), record.from(kChecksumBytes));
          }};
}

std::vector<int64_t> Store::missing(Integers indices) {
  const std::vector<int64_t> wanted(indices.data, indices.data + indices.size);
  std::vector<Buffer> copies(indices.size);
  std::vector<int64_t> found;
  std::unordered_set<int64_t> seen;
  for (const size_t i : take_stored(wanted, 1, whole_copies(indices, copies))) {
    if (seen.insert(wanted[i]).second) found.push_back(wanted[i]);
  }
  return found;
}

bool Store::read_fixed(Integers indices, double cached_share, const Filler& filler,
                       Outputs& outputs) {
  const std::vector<Field>& fields = file.fields();
  std::vector<uint8_t*> tensors;
  for (const Field& field : fields) {
    std::vector<int64_t> shape = field.shape;
    shape.insert(shape.begin(), indices.size);
    tensors.push_back(outputs.add_numbers(tensors.size(), shape, field.item_bytes));
  }
  std::vector<uint32_t> stored(indices.size);
  const auto copy = [&](size_t row, View record) {
    guarded([&] {
      stored[row] = next(record, kChecksumBytes).little<uint32_t>(0);
      for (size_t p = 0; p < fields.size(); ++p) {
        const View from = next(record, fields[p].bytes());
        copy_bytes(tensors[p] + row * from.size, from.data, from.size);
      }
    });
  };
  const auto is_sound = [&](size_t row) {
    uint32_t sum = file.first_checksum(indices.data[row]);
    for (size_t p = 0; p < fields.size(); ++p) {
      const uint64_t size = fields[p].bytes();
      sum = crc32c(sum, {tensors[p] + row * size, size});
    }
    return sum == stored[row];
  };
  return take_all(indices, cached_share, filler, {copy, is_sound});
}

bool Store::read_varying(Integers indices, double cached_share, const Filler& filler,
                         Outputs& outputs) {
  std::vector<Buffer> copies(indices.size);
  const bool is_whole = take_all(indices, cached_share, filler, whole_copies(indices, copies));
  if (!is_whole) copies.clear();
  std::vector<View> rests;
  for (const Buffer& copy : copies) rests.push_back(copy.view().from(kChecksumBytes + kCountBytes));
  for (size_t slot = 0; slot < file.fields().size(); ++slot) {
    const Field& field = file.fields()[slot];
    std::vector<uint64_t> counts;
    uint64_t total = 0;
    for (View& rest : rests) {
      total = plus(total, counts.emplace_back(field.varies ? next_count(rest) : field.items));
    }
    std::vector<int64_t> shape = field.shape;
    shape.insert(shape.begin(), field.varies ? total : rests.size());
    uint8_t* to = nullptr;
    if (field.item_bytes) {
      to = outputs.add_numbers(slot, shape, field.item_bytes);
    } else {
      outputs.add_strings(slot, shape);
    }
    for (size_t row = 0; row < rests.size(); ++row) {
      if (field.item_bytes) {
        const View numbers = next(rests[row], times(counts[row], field.item_bytes));
        to = std::copy_n(numbers.data, numbers.size, to);
      }
      for (uint64_t i = 0; !field.item_bytes && i < counts[row]; ++i) {
        const View text = next(rests[row], next_count(rests[row]));
        copy_bytes(outputs.next_string(text.size), text.data, text.size);
      }
    }
  }
  return is_whole;
}

bool Store::read(Integers indices, double cached_share, const Filler& filler, Outputs& outputs) {
  return file.has_fixed_records() ? read_fixed(indices, cached_share, filler, outputs)
                                  : read_varying(indices, cached_share, filler, outputs);
}

void Store::read(Integers indices, double cached_share, Outputs& outputs) {
  read(indices, cached_share, filler_, outputs);
}

bool Store::read_if_present(Integers indices, Outputs& outputs) {
  const StoreFile::Located found = file.locate(indices);
  const auto is_listed = [](View record) { return record.size > 0; };
  if (std::all_of(found.records.begin(), found.records.end(), is_listed)) {
    return read(indices, 1, nullptr, outputs);
  }
  read({}, 1, nullptr, outputs);
  return false;
}

void Store::keep(const Records& records) {
  if (file.log_bytes() >= most_bytes) return;
  try {
    file.put(records);
  } catch (const std::system_error& error) {
    write_error = error.code().value();
  }
}

void Store::read_with(Integers indices, const Records& given, Outputs& outputs) {
  Buffer sealed;
  const auto from_given = [&](const std::vector<int64_t>& wanted, Need need) {
    if (need != Need::kAtLast) return View{};
    std::unordered_map<int64_t, size_t> row_of;
    for (size_t row = 0; row < given.indices.size; ++row) row_of[given.indices.data[row]] = row;
    std::vector<size_t> rows;
    for (const int64_t index : wanted) {
      require(row_of.count(index), "a cache was damaged while it was being read");
      rows.push_back(row_of[index]);
    }
    return (sealed = file.sealed(given, rows)).view();
  };
  read(indices, 1, from_given, outputs);
}

void Store::read_ahead(Integers indices, double cached_share) {
  if (!coldness_.counts_down()) return;
  const Coldness::Watch watch(coldness_);
  const StoreFile::Located found = file.locate(indices);
  for (const View record : found.records) {
    if (!is_read_directly(found.file, cached_share, record)) will_need(record);
  }
}

void Store::fill_ahead(Integers indices) {
  constexpr size_t kRememberedRuns = 512;
  const std::vector<View> records = file.locate(indices).records;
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
