// Files as read-only memory maps. A map needs no descriptor, so none stays open.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "basics.h"

namespace tfra {

struct FileStamp {
  std::string path;
  std::string name;  // what the user calls it: an unpacked or downloaded file has another path
  int64_t size = 0;
  int64_t inode = 0;
  int64_t mtime_ns = 0;
  int64_t ctime_ns = 0;

  bool is_remote() const { return path[0] != '/'; }

  // Throws Unavailable unless the path still holds this file, unchanged.
  void check() const;
};

class Mapping {
 public:
  explicit Mapping(const FileStamp& stamp);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  // Only to be touched inside `guarded`.
  View bytes() const { return bytes_; }

 private:
  View bytes_;
};

// Whether the process can map so many more files, and stay well within its limit.
bool has_room_to_map(size_t files);

// Asks the kernel to start reading a part of a mapping, without waiting for it.
void will_need(View mapped);

// Whether reads have met the disk lately, so that reading ahead is worth its system calls.
class Coldness {
 public:
  // Notes whether this thread makes the kernel read from a disk or a network while it lives.
  class Watch {
   public:
    explicit Watch(Coldness& coldness);
    ~Watch();

   private:
    Coldness& coldness_;
    int64_t activity_;
  };

  bool is_cold() const { return batches_left_ > 0; }
  bool counts_down() { return is_cold() && batches_left_-- > 0; }

 private:
  static constexpr int kQuietBatchesUntilWarm = 8;
  std::atomic<int> batches_left_{kQuietBatchesUntilWarm};
};

// A file that is mapped on first use and stays so, as long as the process has maps to spare.
class File {
 public:
  FileStamp stamp;

  std::shared_ptr<const Mapping> map();
  void unmap();

 private:
  std::mutex mutex_;
  std::shared_ptr<const Mapping> kept_;
};

// Bytes of a remote file, and where they are to go.
struct Range {
  int64_t file, offset, size;
  uint8_t* to;
};
using Fetch = std::function<void(const std::vector<Range>&)>;

// The files that one batch uses, kept mapped until it is done. For one thread.
class FilesInUse {
 public:
  explicit FilesInUse(Fetch fetch = nullptr) : fetch_(std::move(fetch)) {}

  // The map of a remote file is empty but for the parts that were needed, and then fetched.
  // A part that is wanted only at `to` may go straight there.
  void need(size_t number, File& file, View part, uint8_t* to = nullptr);
  void fetch_needed();

  View bytes(File& file) {
    if (&file != last_) look_up(file);
    return last_bytes_;
  }

  // Call after reading: a write changes the file's time before it changes the bytes.
  void check_unchanged() const;

 private:
  struct Need : Range {
    uint8_t* mapped;
  };

  void look_up(File& file);

  std::unordered_map<File*, std::shared_ptr<const Mapping>> mappings_;
  Fetch fetch_;
  std::vector<Need> needed_;
  File* last_ = nullptr;
  View last_bytes_;
};

}  // namespace tfra
