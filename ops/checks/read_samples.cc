// Reads good, damaged and shrinking files from several threads, for the sanitizers to watch.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <optional>
#include <random>
#include <thread>

#include "../core/images.h"
#include "../core/permutation.h"
#include "../core/sparse.h"
#include "../core/store.h"
#include "../core/whole_files.h"
#include "harness.h"

namespace tfra {
namespace {

constexpr int kThreads = 4, kBatches = 6, kBatchSize = 16;

struct Sample {
  explicit Sample(const std::filesystem::path& path)
      : name(path), words(std::filesystem::file_size(path) / sizeof(int64_t)) {
    std::ifstream(path).read(reinterpret_cast<char*>(words.data()), words.size() * sizeof(int64_t));
    const Layout layout(words.data(), words.size());
    file = layout.files[0].stamp.path;
    length = layout.columns[0].length * layout.tiling.total;
  }

  // Nothing if the reader reports an error.
  std::optional<std::string> read(int batch) const {
    int64_t indices[kBatchSize];
    for (int i = 0; i < kBatchSize; ++i) indices[i] = i;
    Permutation(length, 0, batch).apply(indices, kBatchSize);
    const auto reader = Reader::shared(id(), words.data(), words.size());
    HeapOutputs outputs;
    try {
      const double cached_share = batch % 3 / 2.0;
      reader->read_ahead({indices, kBatchSize}, cached_share);
      reader->read({indices, kBatchSize}, cached_share, outputs);
    } catch (const std::runtime_error& error) {
      const std::string short_name = std::filesystem::path(file).filename();
      expect(std::strstr(error.what(), short_name.c_str()), name + ": " + error.what());
      return std::nullopt;
    }
    return outputs.content();
  }

  int64_t id() const { return std::hash<std::string>()(name); }

  std::string name, file;
  std::vector<int64_t> words;
  int64_t length;
};

ImageShape some_shape(std::mt19937& random) {
  const auto up_to = [&](int most) { return int64_t(1 + random() % most); };
  return {up_to(3), up_to(12), up_to(20), up_to(9)};
}

void check_flips() {
  std::mt19937 random(0);
  const bool flags[] = {true, false, true};
  for (int trial = 0; trial < 200; ++trial) {
    const ImageShape shape = some_shape(random);
    std::vector<uint8_t> images(shape.values()), once(images.size()), twice(images.size());
    std::iota(images.begin(), images.end(), 0);
    flip(images.data(), shape, flags, once.data());
    flip(once.data(), shape, flags, twice.data());
    expect(twice == images, "two flips do not give the image back");
  }
}

// tests/execute/test_image_kernels.py compares the values. Here a constant image has to stay so.
void check_warps_and_resizes() {
  std::mt19937 random(0);
  const float odd[] = {0, 1, -1, 0.5f, -0.25f, 7, -40, 1e9f, -1e19f, 1e30f, INFINITY, NAN};
  for (int trial = 0; trial < 1500; ++trial) {
    const ImageShape shape = some_shape(random), other = some_shape(random);
    const ImageShape to{shape.count, other.height, other.width, shape.channels};
    const std::vector<float> images(shape.values(), 4);
    const std::vector<uint8_t> bytes(shape.values(), 4);
    const std::vector<float> expected(to.values(), 4);
    std::vector<float> out(to.values()), transforms(8 * shape.count);
    for (float& value : transforms) value = odd[random() % (trial % 2 ? 7 : std::size(odd))];
    const auto mode = FillMode(random() % 4);
    warp(images.data(), shape, {transforms.data(), false, true, mode, 4}, out.data(), to);
    warp(images.data(), shape, {transforms.data(), false, false, mode, 4}, out.data(), to);
    expect(out == expected, "a warp gives values that are not in the image");
    resize(images.data(), shape, {trial % 3 == 0, trial % 3 == 1}, out.data(), to);
    resize(bytes.data(), shape, {trial % 3 == 0, trial % 3 == 1}, out.data(), to);
    expect(out == expected, "a resize gives values that are not in the image");
  }
}

// Each block has exactly its size, so that any overrun is seen.
void check_sparse() {
  constexpr uint64_t kWidth = 3;
  const std::vector<int64_t> numbers = {0, 1};
  const std::vector<float> values = {1, 2, 4};
  const View bytes{reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(float)};
  const auto dense = [&](std::vector<int64_t> lengths, std::vector<int64_t> columns) {
    std::vector<float> rows(2 * kWidth);
    try {
      densify({bytes, {lengths.data(), 2}, {columns.data(), 3}, kWidth, "x", {numbers.data(), 2}},
              {sizeof(float), true}, reinterpret_cast<uint8_t*>(rows.data()));
    } catch (const Damaged&) {
      rows.clear();
    }
    return rows;
  };
  expect(dense({1, 2}, {0, 2, 2}) == std::vector<float>{1, 0, 0, 0, 0, 6}, "other dense rows");
  for (const int64_t wild : {int64_t{3}, int64_t{-1}, INT64_MAX}) {
    expect(dense({1, 2}, {0, 1, wild}).empty(), "a sparse row has a wild column");
    expect(dense({1, wild}, {0, 1, 2}).empty(), "a sparse row has a wild length");
  }
}

// Calls `check` with each batch's number, from each thread, and `meanwhile` from this one.
void side_by_side(const std::function<void(int)>& check, const std::function<void()>& meanwhile) {
  std::vector<std::thread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (int batch = 0; batch < kBatches; ++batch) check((batch + thread / 2) % kBatches);
    });
  }
  meanwhile();
  for (auto& thread : threads) thread.join();
}

// Returns how many batches failed.
int check_sample(const Sample& sample, const std::string& kind) {
  Reader::pin(sample.id());
  Cache::instance().set_budget(0);
  std::vector<std::optional<std::string>> alone;
  for (int batch = 0; batch < kBatches; ++batch) alone.push_back(sample.read(batch));
  const int failures = std::count(alone.begin(), alone.end(), std::nullopt);
  expect(kind == "damaged" || !failures, sample.name + " cannot be read");

  const auto check = [&](int batch) {
    const auto content = sample.read(batch);
    // A damaged chunk may decode, yet leave some of its bytes unset.
    expect(kind == "damaged" || content == alone[batch] || (kind == "shrinking" && !content),
           sample.name + " reads differently side by side");
  };
  if (kind == "shrinking") {
    side_by_side(check, [&] { expect(truncate(sample.file.c_str(), 0) == 0, "cannot truncate"); });
    expect(!sample.read(0), sample.name + " is read after it has shrunk");
  } else {
    for (const uint64_t budget : {8 << 10, 64 << 20}) {
      side_by_side(check, [&] { Cache::instance().set_budget(budget); });
    }
  }
  side_by_side(check, [&] { Reader::unpin(sample.id()); });
  return failures;
}

// Threads fill and read a store whose log holds only a part of the records, and is then damaged.
void check_store(bool varies) {
  constexpr int64_t kLength = 200, kLogStart = 8192, kCapacity = 6000, kBytes = 50;
  const auto value_of = [&](int64_t index) {
    return std::string(varies ? index % kBytes : kBytes, static_cast<char>(index));
  };
  std::vector<int64_t> words = {7, kLength, kCapacity, 1, varies, !varies};
  if (!varies) words.push_back(kBytes);

  Store store("", {words.data(), words.size()}, [&](const auto& indices, Store::Need need) {
    std::string text;
    Values values{{}, {}, {0}};
    std::vector<size_t> rows;
    for (const int64_t index : indices) {
      text += value_of(index);
      values.starts.push_back(text.size());
      rows.push_back(rows.size());
    }
    values.numbers = {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
    const Records records{{indices.data(), indices.size()}, {values}};
    if (need == Store::Need::kNow) store.keep(records);
    thread_local Buffer sealed;
    return (sealed = store.file.sealed(records, rows)).view();
  });
  const int descriptor = open(store.file.path().c_str(), O_RDWR);
  const auto check = [&](int batch) {
    int64_t indices[kBatchSize];
    std::iota(indices, indices + kBatchSize, 0);
    Permutation(kLength, 0, batch).apply(indices, kBatchSize);
    HeapOutputs outputs;
    store.read({indices, kBatchSize}, 1, outputs);
    std::string expected;
    for (const int64_t index : indices) expected += value_of(index);
    expect(outputs.content() == expected, "a store gives other records");
  };
  std::minstd_rand random;
  for (int round = 0; round < 20; ++round) {
    side_by_side([&](int batch) { check(round + batch); },
                 [&] {
                   for (int i = 0; i < 10 * round; ++i) {
                     const char byte = random();
                     expect(pwrite(descriptor, &byte, 1, random() % (kLogStart + kCapacity)) == 1,
                            "no write");
                   }
                 });
  }
  close(descriptor);
}

}  // namespace
}  // namespace tfra

int main() {
  using namespace tfra;
  expect(find_codecs(), "no codecs.txt here");
  check_sparse();
  check_flips();
  if (has_image_kernels()) check_warps_and_resizes();
  std::string codecs;
  read_whole_file("codecs.txt", codecs);
  expect(codecs.size() == std::filesystem::file_size("codecs.txt"), "a file is read in part");
  for (const std::string kind : {"good", "damaged", "shrinking"}) {
    int samples = 0, failures = 0;
    for (const auto& entry : std::filesystem::directory_iterator(kind)) {
      failures += check_sample(Sample(entry.path()), kind);
      ++samples;
    }
    expect(samples && (failures || kind != "damaged"), "the " + kind + " samples test nothing");
    std::printf("%d %s samples, %d batches refused\n", samples, kind.c_str(), failures);
  }
  for (const bool varies : {false, true}) check_store(varies);
}
