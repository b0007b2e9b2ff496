// The part of `Batch` that decodes filtered chunks, and keeps them for later batches.
#include <algorithm>
#include <tuple>

#include "batch.h"
#include "parallel.h"

namespace tfra {
namespace {

constexpr uint64_t kBytesWorthAThread = 2 << 20, kBytesATask = 256 << 10;

}  // namespace

// Leaves the others in `wholes_`.
void Batch::copy_cached_wholes() {
  std::vector<int64_t> indices(wholes_.size());
  for (size_t i = 0; i < wholes_.size(); ++i) indices[i] = wholes_[i].record->index();
  const auto cached = record_cache_.find(indices);
  size_t left = 0;
  for (size_t i = 0; i < wholes_.size(); ++i) {
    if (cached[i]) {
      std::memcpy(wholes_[i].to.data, cached[i].get(), wholes_[i].to.size);
    } else {
      wholes_[left++] = wholes_[i];
    }
  }
  wholes_.resize(left);
}

// Leaves those that were written.
void Batch::locate_wholes() {
  size_t left = 0;
  for (Whole& whole : wholes_) {
    whole.stored = blaming(*whole.record, [&] { return chunk(*whole.record, 0); });
    if (whole.stored.mapped.data) {
      prefetch_ends(whole.stored.mapped);
      wholes_[left++] = whole;
    } else {
      scattered_.push_back({whole.record, 0, whole.to.data});
    }
  }
  wholes_.resize(left);
}

void Batch::decode_wholes() const {
  uint64_t bytes = 0;
  for (const Whole& whole : wholes_) bytes += whole.to.size;
  const size_t count = wholes_.size(), tasks = std::min(count, bytes / kBytesATask + 1);
  parallel_for(tasks, bytes / kBytesWorthAThread, [&](size_t task) {
    for (size_t i = task * count / tasks, end = (task + 1) * count / tasks; i < end; ++i) {
      const Whole& whole = wholes_[i];
      if (i + 1 < end) prefetch<kNearestCache>(wholes_[i + 1].stored.mapped);
      blaming(*whole.record, [&] {
        decode_chunk(whole.stored.mapped, whole.record->format().filters,
                     whole.stored.skipped_filters, whole.to);
      });
    }
  });
  chunks_decoded += count;
  for (const Whole& whole : wholes_) {
    if (!record_cache_.keep(whole.record->index(), whole.to.view())) break;
  }
}

void Batch::decode_missing(std::deque<Batch>& batches) {
  std::vector<const Piece*> misses;
  DirectReads direct;
  for (Batch& batch : batches) {
    for (Whole& whole : batch.wholes_)
      batch.read_directly(*whole.record, whole.stored.mapped, direct);
    for (Piece& miss : batch.misses_) {
      misses.push_back(&miss);
      batch.read_directly(*miss.first->record, miss.stored.mapped, direct);
    }
  }
  direct.run();
  for (const Batch& batch : batches) batch.decode_wholes();
  std::stable_sort(misses.begin(), misses.end(), [](const Piece* a, const Piece* b) {
    return std::tie(a->key.owner, a->key.address) < std::tie(b->key.owner, b->key.address);
  });
  std::vector<size_t> starts;  // of the misses of each chunk
  uint64_t bytes = 0;
  for (size_t i = 0; i < misses.size(); ++i) {
    if (i && misses[i]->key == misses[i - 1]->key) continue;
    starts.push_back(i);
    prefetch_ends(misses[i]->stored.mapped);
    bytes += misses[i]->format().grid.chunk_bytes();
  }
  starts.push_back(misses.size());

  parallel_for(starts.size() - 1, bytes / kBytesWorthAThread, [&](size_t chunk) {
    if (starts[chunk + 1] < misses.size()) tfra::prefetch(misses[starts[chunk + 1]]->stored.mapped);
    const Piece& first = *misses[starts[chunk]];
    const Cache::Value decoded = first.blaming([&] { return first.decoded(); });
    for (size_t i = starts[chunk]; i < starts[chunk + 1]; ++i) {
      misses[i]->blaming([&] { misses[i]->copy(decoded->view()); });
    }
  });
}

// A chunk that records share may be wanted by the very next batch.
bool Batch::Piece::is_worth_keeping() const {
  const Grid& grid = format().grid;
  return grid.shares_chunks() ||
         Cache::instance().is_worth_keeping(grid.chunk_bytes(), batch->column.filtered_bytes);
}

Cache::Value Batch::Piece::decoded() const {
  const auto make = [&] {
    Buffer chunk(format().grid.chunk_bytes());
    ++chunks_decoded;
    decode_chunk(stored.mapped, format().filters, stored.skipped_filters, chunk.room());
    return chunk;
  };
  return is_worth_keeping() ? Cache::instance().find_or_make(key, std::ref(make))
                            : std::make_shared<const Buffer>(make());
}

bool Batch::is_cached(const Record& record, const Chunk& stored) const {
  if (record.is_one_filtered_chunk()) return record_cache_.find({record.index()})[0] != nullptr;
  return Cache::instance().find({cache_key(record, stored.address)})[0] != nullptr;
}

void Batch::decode_ahead() {
  for (const Record& record : records) {
    const Format& format = record.format();
    if (!format.filters.empty() && format.grid.shares_chunks())
      scattered_.push_back({&record, 0, nullptr});
  }
  std::vector<Piece> pieces = list_pieces();
  const auto is_at_hand = [](const Piece& piece) {
    return !piece.is_encoded() || Cache::instance().find({piece.key})[0];
  };
  pieces.erase(std::remove_if(pieces.begin(), pieces.end(), is_at_hand), pieces.end());
  parallel_for(pieces.size(), pieces.size(), [&](size_t i) {
    pieces[i].decoded();
    Cache::instance().find({pieces[i].key});  // or it would be the first to go
  });
}

}  // namespace tfra
