// HDF5's global heap, where variable-length strings and arrays lie.
#pragma once

#include <vector>

#include "basics.h"

namespace tfra {

// What a dataset stores in place of a variable-length value.
struct HeapReference {
  static constexpr size_t kBytes = 16;

  uint32_t length;      // in items
  uint64_t collection;  // an address; 0 if the value was never written
  uint32_t object;

  explicit HeapReference(View stored)
      : length(stored.little<uint32_t>(0)),
        collection(stored.little<uint64_t>(4)),
        object(stored.little<uint32_t>(12)) {}

  // An empty value may have an object too, which must then be there and be empty.
  bool is_null() const { return !collection; }
};

// Lists the objects of the collection that starts `mapped`, so that each is found in one step.
Buffer list_heap_objects(View mapped);

// Fetches the pages that listing these will touch. They take turns, so that their waits overlap.
void read_heap_listings_ahead(const std::vector<View>& collections);

// The bytes of an object, which must be `size` long.
View heap_object(View mapped, const Buffer& listing, uint32_t object, uint64_t size);

}  // namespace tfra
