#include "heap.h"

#include <algorithm>
#include <deque>

#include "file.h"
#include "guard.h"

namespace tfra {
namespace {

constexpr uint64_t kHeaderBytes = 16;  // of a collection and of an object alike

struct Entry {
  uint64_t offset = 0;  // 0 if there is no such object
  uint64_t size = 0;
};

// Steps from the header of one object to the next, which is the only way to find them.
class Walk {
 public:
  explicit Walk(View mapped) {
    require(mapped.size >= kHeaderBytes, "the heap address lies outside the file");
    const View header = read(mapped.part(0, kHeaderBytes));
    require(std::memcmp(header.data, "GCOL\1", 5) == 0, "the heap address points at no heap");
    collection_ = mapped.part(0, header.little<uint64_t>(8));
  }

  bool is_done() const { return at_ + kHeaderBytes > collection_.size; }
  View next_header() const { return collection_.part(at_, kHeaderBytes); }

  // The number and place of the next object. Number 0 is free space.
  std::pair<uint16_t, Entry> step() {
    const View header = read(next_header());
    const auto object = header.little<uint16_t>(0);
    const auto size = header.little<uint64_t>(8);
    if (object == 0) {  // whose size counts its header
      require(size >= kHeaderBytes && size <= collection_.size - at_, "the heap is damaged");
      at_ += size;
      return {};
    }
    const uint64_t offset = at_ + kHeaderBytes;
    require(size <= collection_.size - offset, "the heap is damaged");
    at_ = offset + (size + 7) / 8 * 8;
    return {object, {offset, size}};
  }

 private:
  View read(View mapped) {
    guarded_copy(header_, mapped);
    return {header_, kHeaderBytes};
  }

  View collection_;
  uint64_t at_ = kHeaderBytes;
  uint8_t header_[kHeaderBytes];
};

uintptr_t last_page(View range) {
  return (reinterpret_cast<uintptr_t>(range.data) + range.size - 1) / kPageBytes;
}

}  // namespace

Buffer list_heap_objects(View mapped) {
  std::vector<Entry> entries;
  for (Walk walk(mapped); !walk.is_done();) {
    const auto [object, entry] = walk.step();
    if (object >= entries.size()) entries.resize(object + 1);
    entries[object] = entry;
  }
  Buffer listing(entries.size() * sizeof(Entry));
  copy_bytes(listing.data.get(), entries.data(), listing.size);
  return listing;
}

void read_heap_listings_ahead(const std::vector<View>& collections) {
  for (const View mapped : collections) will_need({mapped.data, std::min(kPageBytes, mapped.size)});
  try {
    std::deque<Walk> walks(collections.begin(), collections.end());
    for (; !walks.empty(); walks.pop_front()) {
      Walk& walk = walks.front();
      if (walk.is_done()) continue;
      const uintptr_t page = last_page(walk.next_header());
      while (!walk.is_done() && last_page(walk.next_header()) == page) walk.step();
      if (walk.is_done()) continue;
      will_need(walk.next_header());
      walks.push_back(walk);
    }
  } catch (const Damaged&) {
    // Listing meets the same trouble, and knows which record to blame.
  }
}

View heap_object(View mapped, const Buffer& listing, uint32_t object, uint64_t size) {
  require(object < listing.size / sizeof(Entry), "the heap has no such object");
  const auto entry = listing.view().little<Entry>(object * sizeof(Entry));
  require(entry.offset, "the heap has no such object");
  require(entry.size == size, "the heap object has the wrong size");
  return mapped.part(entry.offset, size);
}

}  // namespace tfra
