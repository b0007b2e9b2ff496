// The input is a layout's words. If they parse, some records are read through them.
#include <filesystem>

#include "harness.h"

namespace {

// Whether it names only the samples' files, and sizes that leave the fuzzer time and memory.
bool is_modest(const tfra::Layout& layout) {
  static const std::filesystem::path folder = std::filesystem::current_path() / "files";
  for (const tfra::File& file : layout.files) {
    if (std::filesystem::path(file.stamp.path).parent_path() != folder) return false;
  }
  for (const tfra::Format& format : layout.formats) {
    const tfra::Grid& grid = format.grid;
    if ((grid.chunk_bytes() | grid.record_bytes()) >> 16 || grid.cells() >> 8) return false;
  }
  return true;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const bool found = tfra::find_codecs();
  tfra::expect(found, "no codecs.txt here");
  std::vector<int64_t> words(size / sizeof(int64_t));
  tfra::copy_bytes(words.data(), data, words.size() * sizeof(int64_t));
  try {
    const tfra::Layout layout(words.data(), words.size());
    if (layout.columns.empty() || !is_modest(layout)) return 0;
    const int64_t length = tfra::times(layout.columns[0].length, layout.tiling.total);
    const int64_t indices[] = {0, length / 2, length - 1};
    tfra::Reader reader(words.data(), words.size());
    tfra::HeapOutputs outputs;
    reader.read_ahead({indices, 3}, 1);
    reader.read({indices, 3}, 1, outputs);
  } catch (const std::exception&) {
  }
  return 0;
}
