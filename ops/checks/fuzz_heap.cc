// The input is a heap reference, and then the collection that it points into.
#include "../core/heap.h"
#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const tfra::View input{data, size};
    const tfra::HeapReference reference(input);
    const tfra::View collection = input.from(tfra::HeapReference::kBytes);
    tfra::read_heap_listings_ahead({collection, collection});
    const tfra::View object = tfra::heap_object(collection, tfra::list_heap_objects(collection),
                                                reference.object, reference.length);
    tfra::expect(object.size == reference.length && object.data > collection.data &&
                     object.data + object.size <= data + size,
                 "an object outside its collection");
  } catch (const tfra::Damaged&) {
  }
  return 0;
}
