#include "values.h"

#include <algorithm>
#include <unordered_set>

#include "frames.h"
#include "guard.h"
#include "heap.h"

namespace tfra {
namespace {

std::vector<int64_t> values_shape(const Batch& batch) {
  if (batch.column.variable_shape || batch.column.in_runs) {
    uint64_t values = 0;
    for (const Record& record : batch.records)
      values = plus(values, times(record.rows, record.format().values()));
    return {static_cast<int64_t>(values)};
  }
  std::vector<int64_t> shape = batch.column.like().record;
  shape.insert(shape.begin(), batch.records.size());
  return shape;
}

template <class Word>
void swap_each(uint8_t* bytes, uint64_t size, Word (*swapped)(Word)) {
  for (Word word; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
    std::memcpy(&word, bytes, sizeof word);
    word = swapped(word);
    std::memcpy(bytes, &word, sizeof word);
  }
}

View before_null(View text) {
  const void* null = text.size ? std::memchr(text.data, 0, text.size) : nullptr;
  return null ? View{text.data, size_t(static_cast<const uint8_t*>(null) - text.data)} : text;
}

View without_trailing(uint8_t padding, View text) {
  while (text.size && text.data[text.size - 1] == padding) --text.size;
  return text;
}

// The part of a stored string that h5py gives.
View unpadded(View text, Encoding encoding) {
  switch (encoding) {
    case Encoding::kNullPaddedText:
      return without_trailing(0, text);
    case Encoding::kSpacePaddedText:
      return without_trailing(0, without_trailing(' ', text));
    case Encoding::kNullTerminatedText:
    case Encoding::kHeapText:
      return before_null(text);
    default:
      return text;
  }
}

struct Value {
  const Record* record;
  View bytes;  // in the file or in the batch's stored bytes
};

bool in_heap(const Value& value) { return value.record->format().is_in_heap(); }

// The top bit keeps a bad heap address from finding the chunk that lies there.
Cache::Key listing_key(const Batch& batch, const Record& record, uint64_t address) {
  return batch.cache_key(record, address | uint64_t{1} << 63);
}

View from_heap(Batch& batch, const Record& record, View stored) {
  const HeapReference reference(stored);
  if (reference.is_null()) return {};
  const uint64_t address = plus(record.segment->base, reference.collection);
  const View file = batch.file_bytes(record);
  require(address < file.size, "the heap address lies outside the file");
  const View collection = file.from(address);
  const auto listing = Cache::instance().find_or_make(
      listing_key(batch, record, address), [&] { return list_heap_objects(collection); });
  const uint64_t size = reference.length * std::max<uint64_t>(record.format().number_bytes, 1);
  return heap_object(collection, *listing, reference.object, size);
}

void read_heap_ahead(Batch& batch, const std::vector<Value>& values) {
  std::vector<View> unlisted;
  std::unordered_set<const uint8_t*> seen;
  for (const Value& value : values) {
    if (!in_heap(value)) continue;
    const HeapReference reference(value.bytes);
    const View file = batch.file_bytes(*value.record);
    const uint64_t address = value.record->segment->base + reference.collection;
    if (reference.is_null() || address >= file.size) continue;
    if (seen.insert(file.data + address).second &&
        !Cache::instance().find({listing_key(batch, *value.record, address)})[0]) {
      unlisted.push_back(file.from(address));
    }
  }
  read_heap_listings_ahead(unlisted);
}

// A collection's header says how long it is, so this takes two fetches.
void fetch_heap(Batch& batch, const std::vector<Value>& values) {
  constexpr uint64_t kHeaderBytes = 16, kSizeAt = 8;
  for (const bool has_headers : {false, true}) {
    for (const Value& value : values) {
      if (!in_heap(value) || !batch.is_remote(*value.record)) continue;
      const HeapReference reference(value.bytes);
      if (reference.is_null()) continue;
      batch.blaming(*value.record, [&] {
        const View rest = batch.file_bytes(*value.record)
                              .from(plus(value.record->segment->base, reference.collection));
        const bool is_heap = has_headers && !std::memcmp(rest.data, "GCOL", 4);
        const uint64_t size = is_heap ? rest.little<uint64_t>(kSizeAt) : kHeaderBytes;
        batch.need(*value.record, rest.part(0, size));
      });
    }
    batch.fetch_needed();
  }
}

// Finds every string or array of the batch, following references into the heap.
std::vector<Value> locate_values(Batch& batch, View stored, bool cold) {
  std::vector<Value> values;
  for (const Record& record : batch.records) {
    for (uint64_t i = record.format().values(); i > 0; --i) {
      values.push_back({&record, stored.part(0, record.format().value_bytes)});
      stored = stored.from(record.format().value_bytes);
    }
  }
  fetch_heap(batch, values);
  if (cold) read_heap_ahead(batch, values);
  for (Value& value : values) {
    if (!in_heap(value)) continue;
    const Record& record = *value.record;
    value.bytes = batch.blaming(record, [&] { return from_heap(batch, record, value.bytes); });
    if (cold) will_need(value.bytes);
  }
  return values;
}

void make_numbers_native(const Batch& batch, uint8_t* numbers) {
  for (const Record& record : batch.records) {
    swap_bytes(numbers, record.bytes(), record.format().swap_bytes);
    numbers += record.bytes();
  }
}

void write_strings(Batch& batch, const std::vector<Value>& values, Outputs& outputs) {
  outputs.add_strings(batch.column.first_slot, values_shape(batch));
  for (const Value& value : values) {
    batch.blaming(*value.record, [&] {
      View text;
      guarded([&] { text = unpadded(value.bytes, value.record->format().encoding); });
      guarded_copy(outputs.next_string(text.size), text);
    });
  }
}

void write_arrays(Batch& batch, const std::vector<Value>& values, uint64_t number_bytes,
                  Outputs& outputs) {
  uint64_t bytes = 0;
  for (const Value& value : values) bytes = plus(bytes, value.bytes.size);
  const int slot = batch.column.first_slot;
  uint8_t* to =
      outputs.add_numbers(slot, {static_cast<int64_t>(bytes / number_bytes)}, number_bytes);
  auto* lengths = reinterpret_cast<int64_t*>(outputs.add_numbers(slot + 1, values_shape(batch), 8));
  for (const Value& value : values) {
    batch.blaming(*value.record, [&] { guarded_copy(to, value.bytes); });
    swap_bytes(to, value.bytes.size, value.record->format().swap_bytes);
    to += value.bytes.size;
    *lengths++ = value.bytes.size / number_bytes;
  }
}

void write_shapes(const Batch& batch, Outputs& outputs) {
  const int slot = batch.column.first_slot + batch.column.slots() - 1;
  const auto rank = static_cast<int64_t>(batch.column.like().record.size());
  const auto count = static_cast<int64_t>(batch.records.size());
  auto* to = reinterpret_cast<int64_t*>(outputs.add_numbers(slot, {count, rank}, 8));
  for (const Record& record : batch.records) {
    to = std::copy(record.format().record.begin(), record.format().record.end(), to);
  }
}

// A column's stored bytes. Those of numbers go straight to their tensor.
struct StoredBytes {
  uint8_t* numbers = nullptr;
  Buffer others;
};

StoredBytes aim(Batch& batch, Outputs& outputs) {
  const Format& like = batch.column.like();
  StoredBytes stored;
  if (like.encoding == Encoding::kNumber) {
    const int slot = batch.column.first_slot;
    stored.numbers = outputs.add_numbers(slot, values_shape(batch), like.number_bytes);
    batch.aim_at(stored.numbers);
  } else if (like.storage != Storage::kFramed) {
    stored.others = Buffer(batch.stored_bytes());
    batch.aim_at(stored.others.data.get());
  }
  return stored;
}

void finish(Batch& batch, const StoredBytes& stored, bool cold, Outputs& outputs) {
  const Format& like = batch.column.like();
  if (like.storage == Storage::kFramed) {
    write_frames(batch, outputs);
  } else if (like.encoding == Encoding::kNumber) {
    make_numbers_native(batch, stored.numbers);
  } else if (like.encoding == Encoding::kHeapArray) {
    write_arrays(batch, locate_values(batch, stored.others.view(), cold), like.number_bytes,
                 outputs);
  } else {
    write_strings(batch, locate_values(batch, stored.others.view(), cold), outputs);
  }
  if (batch.column.variable_shape) write_shapes(batch, outputs);
}

}  // namespace

void swap_bytes(uint8_t* bytes, uint64_t size, uint64_t width) {
  if (width == 2) swap_each<uint16_t>(bytes, size, [](uint16_t x) { return __builtin_bswap16(x); });
  if (width == 4) swap_each<uint32_t>(bytes, size, [](uint32_t x) { return __builtin_bswap32(x); });
  if (width == 8) swap_each<uint64_t>(bytes, size, [](uint64_t x) { return __builtin_bswap64(x); });
}

void write_values(std::deque<Batch>& batches, bool cold, Outputs& outputs) {
  std::vector<StoredBytes> stored;
  for (Batch& batch : batches) stored.push_back(aim(batch, outputs));
  for (Batch& batch : batches) {
    batch.fetch_needed();  // The first does it for all.
    batch.copy_stored();
  }
  Batch::decode_missing(batches);
  for (size_t i = 0; i < batches.size(); ++i) finish(batches[i], stored[i], cold, outputs);
}

}  // namespace tfra
