// One column of one batch: finds the stored bytes of its records and copies them out.
#pragma once

#include <deque>
#include <vector>

#include "cache.h"
#include "direct.h"
#include "layout.h"
#include "record_cache.h"

namespace tfra {

// Counts for tests and benchmarks.
inline std::atomic<uint64_t> chunks_decoded{0}, records_read{0};

// Damage, with the file, column and record named.
struct DamagedRecord : Damaged {
  using Damaged::Damaged;
};

struct Record {
  const Segment* segment;
  uint64_t row;       // in the segment
  uint64_t rows = 1;  // More are a run of a vector, within one chunk.

  const Format& format() const { return *segment->format; }
  int64_t index() const { return segment->first + row; }  // in the column
  uint64_t bytes() const { return times(rows, format().grid.record_bytes()); }
  // Of the file's bytes, as they stand.
  bool is_one_run() const {
    return format().storage != Storage::kFramed && format().grid.is_simple() &&
           format().filters.empty();
  }
  bool is_one_filtered_chunk() const {
    const Grid& grid = format().grid;
    return !format().filters.empty() && !grid.shares_chunks() && grid.is_simple() &&
           grid.record_bytes() == grid.chunk_bytes();
  }
};

class Batch {
 public:
  Batch(Layout& layout, uint64_t first_cache_owner, FilesInUse& files, const Column& column,
        RecordCache& record_cache, Integers indices, double cached_share);

  const Column& column;
  std::vector<Record> records;

  // The records' values go to `to` as they are stored, one record after another. They are there
  // after `fetch_needed`, `copy_stored` and `decode_missing`.
  uint64_t stored_bytes() const;
  void aim_at(uint8_t* to);
  void copy_stored();

  // For all columns at once, since the fields of a compound share their chunks.
  static void decode_missing(std::deque<Batch>& batches);

  // Asks the disk for the bytes that the records need, without waiting for them.
  void read_ahead();
  // Puts the chunks that they share with other records into the cache.
  void decode_ahead();

  // For remote files: see `FilesInUse`.
  bool is_remote(const Record& record) const {
    return layout_.files[record.segment->file].stamp.is_remote();
  }
  void need_all_but_runs();
  void need(const Record& record, View part, uint8_t* to = nullptr) {
    files_.need(record.segment->file, layout_.files[record.segment->file], part, to);
  }
  void fetch_needed() { files_.fetch_needed(); }

  View file_bytes(const Record& record) {
    return files_.bytes(layout_.files[record.segment->file]);
  }
  View frame(const Record& record);
  std::string describe_line(const Record& record);  // on which its frame starts
  // If `part` of the record's file is to be read past the page cache, adds it to `reads`.
  void read_directly(const Record& record, View& part, DirectReads& reads) {
    if (cached_share_ >= 1) return;
    reads.add(layout_.files[record.segment->file].stamp.path, file_bytes(record), cached_share_,
              part);
  }
  Cache::Key cache_key(const Record& record, uint64_t address) const {
    return {first_cache_owner_ + record.segment->file, address};
  }

  // Runs `step`, and names `record` in any damage that it meets.
  template <class Step>
  auto blaming(const Record& record, Step&& step) const {
    try {
      return step();
    } catch (const DamagedRecord&) {
      throw;
    } catch (const Damaged& damage) {
      throw DamagedRecord(describe(record) + ": " + damage.what());
    }
  }

 private:
  struct Chunk {
    View mapped;  // no data if it was never written
    uint64_t address = 0;
    uint32_t skipped_filters = 0;
  };
  struct Target {
    const Record* record;
    uint64_t start;  // in each of its chunks
    uint8_t* to;
  };
  struct Run {
    View from;
    Target target;
  };
  // A record that is one filtered chunk, and so is decoded straight into its place.
  struct Whole {
    const Record* record;
    Room to;
    Chunk stored = {};
  };
  // What the batch wants of one chunk.
  struct Piece {
    const Batch* batch;
    Cache::Key key;
    Chunk stored;
    uint64_t cell;
    const Target *first, *last;
    View plain;  // the chunk's values, once they are at hand

    const Format& format() const { return first->record->format(); }
    bool is_encoded() const { return stored.mapped.data && !format().filters.empty(); }
    bool is_worth_keeping() const;

    void prefetch() const;
    void copy(View chunk) const;
    void fill(const Box& box) const;
    Cache::Value decoded() const;

    template <class Step>
    auto blaming(Step&& step) const {
      return batch->blaming(*first->record, step);
    }
  };

  void add_run(int64_t first, int64_t count);
  std::string describe(const Record& record) const;
  std::pair<int64_t, int64_t> table_pair(uint64_t index);
  uint64_t table_index(const Record& record, uint64_t cell) const;
  Chunk chunk(const Record& record, uint64_t cell);
  void copy_runs() const;
  void copy_cached_wholes();
  void locate_wholes();
  void decode_wholes() const;
  std::vector<Piece> list_pieces();
  void copy_pieces(const std::vector<Piece>& pieces) const;
  void copy_by_chunk();
  bool is_cached(const Record& record, const Chunk& stored) const;
  template <class Visit>
  void each_range(bool even_if_decoded, Visit&& visit);

  Layout& layout_;
  uint64_t first_cache_owner_;
  FilesInUse& files_;
  RecordCache& record_cache_;
  double cached_share_;
  View tables_;
  std::vector<Run> runs_;
  std::vector<Whole> wholes_;
  std::vector<Target> scattered_;  // all other records
  std::vector<Piece> misses_;
};

}  // namespace tfra
