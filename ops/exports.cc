// What Python calls through ctypes, outside any graph. See tfra/native/library.py.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <system_error>

#include "core/images.h"
#include "core/libraries.h"
#include "core/parallel.h"
#include "core/permutation.h"
#include "core/reader.h"
#include "core/store.h"
#include "core/tfrecord.h"
#include "tensorflow/context.h"
#include "tensorflow/shelf.h"

namespace {

// Gives room for an array that the caller owns: an output, the bytes of all its strings, or the
// text of an error. Where each string ends goes to the slot `kEnds` + its own.
using Allocate = uint8_t* (*)(void* owner, int64_t slot, int64_t bytes);
constexpr int64_t kError = -1, kEnds = int64_t{1} << 32;

class Arrays : public tfra::Outputs {
 public:
  Arrays(Allocate allocate, void* owner) : allocate_(allocate), owner_(owner) {}

  uint8_t* add_numbers(int slot, const std::vector<int64_t>& shape, uint64_t bytes) override {
    for (const int64_t extent : shape) bytes = tfra::times(bytes, extent);
    return room(slot, bytes);
  }
  void add_strings(int slot, const std::vector<int64_t>&) override {
    strings_.push_back({slot, {}, {}});
  }
  uint8_t* next_string(uint64_t size) override {
    Strings& last = strings_.back();
    last.bytes.resize(last.bytes.size() + size);
    last.ends.push_back(last.bytes.size());
    return last.bytes.data() + last.bytes.size() - size;
  }

  // Runs `fill`, and returns TensorFlow's code for how it ended.
  unsigned run(const std::function<void()>& fill) {
    try {
      fill();
      for (const Strings& each : strings_) {
        give(each.slot, each.bytes.data(), each.bytes.size());
        give(kEnds + each.slot, each.ends.data(), each.ends.size() * sizeof(int64_t));
      }
      return tfra::tf::kOk;
    } catch (const std::exception&) {
      const auto [code, message] = tfra::current_failure();
      if (uint8_t* to = allocate_(owner_, kError, message.size())) {
        tfra::copy_bytes(to, message.data(), message.size());
      }
      return code;
    }
  }

 private:
  struct Strings {
    int slot;
    std::vector<uint8_t> bytes;
    std::vector<int64_t> ends;
  };

  uint8_t* room(int64_t slot, uint64_t bytes) {
    uint8_t* to = allocate_(owner_, slot, bytes);
    if (!to) throw std::bad_alloc();
    return to;
  }
  void give(int64_t slot, const void* from, size_t bytes) {
    tfra::copy_bytes(room(slot, bytes), from, bytes);
  }

  Allocate allocate_;
  void* owner_;
  std::vector<Strings> strings_;
};

// Returns 0, or an errno.
int errno_of(const std::function<void()>& call) {
  try {
    call();
    return 0;
  } catch (const std::system_error& error) {
    return error.code().value();
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::exception&) {
    return EINVAL;
  }
}

// Python gives three views for each field: its bytes, the size of each of its strings, and the
// number of items of each record.
tfra::Records records_of(const tfra::Store& store, const tfra::View* views,
                         tfra::Integers indices) {
  tfra::Records records{indices, {}};
  for (size_t f = 0; f < store.file.fields().size(); ++f, views += 3) {
    tfra::Values& values = records.fields.emplace_back(tfra::Values{views[0], {}, {0}});
    for (tfra::View sizes = views[1]; sizes.size;) {
      values.strings.push_back(tfra::next(values.numbers, tfra::next_count(sizes)));
    }
    for (tfra::View counts = views[2]; counts.size;) {
      values.starts.push_back(values.starts.back() + tfra::next_count(counts));
    }
  }
  return records;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void tfra_set_library_path(const char* library, const char* path) {
  tfra::set_library_path(library, path);
}

void tfra_set_cores(int64_t count) { tfra::cores = count; }
void tfra_set_cache_budget(int64_t bytes) { tfra::Cache::instance().set_budget(bytes); }
int64_t tfra_cached_bytes() { return tfra::Cache::instance().bytes_held(); }
int64_t tfra_chunks_decoded() { return tfra::chunks_decoded; }
int64_t tfra_records_read() { return tfra::records_read; }

void tfra_pin(int64_t layout_id) { tfra::Reader::pin(layout_id); }
void tfra_unpin(int64_t layout_id) { tfra::Reader::unpin(layout_id); }

unsigned tfra_read(int64_t layout_id, const int64_t* layout, int64_t words, const int64_t* indices,
                   size_t count, Allocate allocate, void* owner) {
  Arrays arrays(allocate, owner);
  return arrays.run(
      [&] { tfra::Reader::shared(layout_id, layout, words)->read({indices, count}, 1, arrays); });
}

// Python's `tfra::Fetch`, which returns whether it got all.
using Fetch = bool (*)(void* owner, const tfra::Range* ranges, size_t count);

unsigned tfra_read_in_bulk(int64_t layout_id, const int64_t* layout, int64_t words, Fetch fetch,
                           void* fetcher, const int64_t* indices, size_t count, Allocate allocate,
                           void* owner) {
  const tfra::Fetch remotely = [=](const std::vector<tfra::Range>& ranges) {
    if (!fetch(fetcher, ranges.data(), ranges.size())) throw tfra::Unavailable("a fetch failed");
  };
  Arrays arrays(allocate, owner);
  return arrays.run([&] {
    tfra::Reader::shared(layout_id, layout, words)
        ->read_in_bulk({indices, count}, fetch ? remotely : nullptr, arrays);
  });
}

// Answers `Store::Filler` through `tfra_reply`, with records or with the text of an error. Returns
// TensorFlow's code, less one so that the 0 of a call that Python abandons is no success.
using Need = tfra::Store::Need;
using Fill = int (*)(int64_t id, const int64_t* indices, size_t count, Need, std::string* reply);

void tfra_reply(std::string* reply, const char* bytes, size_t size) { reply->assign(bytes, size); }

int tfra_open_store(int64_t id, const char* path, Fill fill, const int64_t* words, size_t count) {
  const auto filler = [=](const std::vector<int64_t>& indices, Need need) {
    thread_local std::string reply;
    std::string own;  // since the filler may read another store on this thread
    if (const unsigned code = fill(id, indices.data(), indices.size(), need, &own) + 1) {
      throw tfra::Relayed(code, own);
    }
    reply.swap(own);
    return tfra::View{reinterpret_cast<const uint8_t*>(reply.data()), reply.size()};
  };
  return errno_of([&] {
    tfra::open_stores.add(
        id, std::make_shared<tfra::Store>(path, tfra::Integers{words, count}, filler));
  });
}

void tfra_close_store(int64_t id) { tfra::open_stores.remove(id); }
int64_t tfra_store_capacity(int64_t id) { return tfra::open_stores.find(id)->file.capacity(); }
int tfra_store_write_error(int64_t id) { return tfra::open_stores.find(id)->write_error; }
void tfra_limit_store(int64_t id, int64_t bytes) { tfra::open_stores.find(id)->most_bytes = bytes; }
int64_t tfra_store_bytes(int64_t id) { return tfra::open_stores.find(id)->file.log_bytes(); }

void tfra_open_shelf(int64_t id, const bool* is_text, size_t count, int64_t most_bytes) {
  tfra::open_shelves.add(
      id, std::make_shared<tfra::Shelf>(std::vector(is_text, is_text + count), most_bytes));
}

void tfra_close_shelf(int64_t id) { tfra::open_shelves.remove(id); }
int64_t tfra_shelf_bytes(int64_t id) { return tfra::open_shelves.find(id)->bytes_held(); }
int64_t tfra_shelf_count(int64_t id) { return tfra::open_shelves.find(id)->count(); }

bool tfra_has_image_kernels() { return tfra::has_image_kernels(); }

// Each number that another thread or process holds becomes -1, unless it is to `wait`.
int tfra_lock_blocks(int64_t id, int64_t* numbers, size_t count, bool wait,
                     tfra::ByteLocks** locks) {
  return errno_of([&] {
    *locks = new tfra::ByteLocks(tfra::open_stores.find(id)->file.path());
    for (size_t i = 0; i < count; ++i) {
      if (!(*locks)->take(1 + numbers[i], wait)) numbers[i] = -1;  // Byte 0 stands for the log.
    }
  });
}

void tfra_unlock_blocks(tfra::ByteLocks* locks) { delete locks; }

unsigned tfra_read_store(int64_t id, const int64_t* indices, size_t count, Allocate allocate,
                         void* owner) {
  Arrays arrays(allocate, owner);
  return arrays.run([&] { tfra::open_stores.find(id)->read({indices, count}, 1, arrays); });
}

unsigned tfra_missing(int64_t id, const int64_t* indices, size_t count, Allocate allocate,
                      void* owner) {
  Arrays arrays(allocate, owner);
  return arrays.run([&] {
    const auto found = tfra::open_stores.find(id)->missing({indices, count});
    uint8_t* to = arrays.add_numbers(0, {static_cast<int64_t>(found.size())}, sizeof(int64_t));
    tfra::copy_bytes(to, found.data(), found.size() * sizeof(int64_t));
  });
}

unsigned tfra_seal(int64_t id, const tfra::View* views, const int64_t* indices, size_t count,
                   Allocate allocate, void* owner) {
  Arrays arrays(allocate, owner);
  return arrays.run([&] {
    const auto store = tfra::open_stores.find(id);
    std::vector<size_t> rows(count);
    std::iota(rows.begin(), rows.end(), 0);
    const auto sealed = store->file.sealed(records_of(*store, views, {indices, count}), rows);
    tfra::copy_bytes(arrays.add_numbers(0, {}, sealed.size), sealed.data.get(), sealed.size);
  });
}

int tfra_put(int64_t id, const tfra::View* views, const int64_t* indices, size_t count) {
  return errno_of([&] {
    const auto store = tfra::open_stores.find(id);
    store->file.put(records_of(*store, views, {indices, count}));
  });
}

// `numbers` holds the positions, then the lengths and then the epochs. Returns whether they fit.
bool tfra_permute(const int64_t* numbers, size_t count, size_t lengths, size_t epochs, int64_t key,
                  int64_t* places) {
  try {
    tfra::permute({numbers, count}, {numbers + count, lengths}, key,
                  {numbers + count + lengths, epochs}, places);
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

// Whether a chunk that one filter stored decodes to `size` bytes at `out`.
bool tfra_decode(int64_t filter, const uint32_t* values, size_t value_count, const uint8_t* stored,
                 size_t stored_size, uint8_t* out, size_t size) {
  try {
    tfra::decode_chunk({stored, stored_size}, {{filter, {values, values + value_count}}}, 0,
                       {out, size});
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

// Writes where each TFRecord from `start` on ends, until `stop` is passed or `room` are found, and
// returns how many. `problem` says why the next one is bad, or stays empty.
int64_t tfra_scan_records(const char* path, int64_t size, int64_t inode, int64_t mtime_ns,
                          int64_t ctime_ns, int64_t start, int64_t stop, int64_t* ends,
                          int64_t room, char* problem, int64_t problem_room) {
  // Small records leave no page out, so the disk may as well be read in large pieces.
  constexpr int64_t kSmallRecord = 64 << 10, kPiece = 4 << 20;
  int64_t found = 0;
  try {
    const tfra::Mapping mapping({path, path, size, inode, mtime_ns, ctime_ns});
    for (int64_t at = start, asked_for = start; at < stop && found < room; ends[found++] = at) {
      const int64_t frame = tfra::frame_size(mapping.bytes().from(at));
      at += frame;
      if (frame < kSmallRecord && asked_for < at + kPiece) {
        const int64_t from = std::max(asked_for, at);
        asked_for = std::min(size, at + 2 * kPiece);
        tfra::will_need(mapping.bytes().part(from, asked_for - from));
      }
    }
  } catch (const std::exception& error) {
    std::snprintf(problem, problem_room, "%s", error.what());
  }
  return found;
}

size_t tfra_find_rows(const uint8_t* block, size_t size, int64_t delimiter, bool has_quotes,
                      tfra::CsvSyntax::State* state, int64_t* starts) {
  return tfra::CsvSyntax(delimiter, has_quotes).find_rows({block, size}, *state, starts);
}

bool tfra_is_row(const uint8_t* row, size_t size, int64_t delimiter, bool has_quotes) {
  try {
    std::vector<uint8_t> copy(row, row + size);
    std::vector<std::string_view> fields;
    tfra::CsvSyntax(delimiter, has_quotes).split({copy.data(), copy.size()}, fields);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}
}
#pragma GCC visibility pop
