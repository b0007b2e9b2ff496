#include "direct.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "file.h"

namespace tfra {
namespace {

constexpr long kQueueDepth = 128;
constexpr uint64_t kMostBytes = 256 << 20;

// Most disks take 512. The first read that is refused raises it.
std::atomic<uint64_t> alignment{512};

// Destroying one takes tens of milliseconds, so they are kept for the next read.
class Queue {
 public:
  Queue() {
    std::lock_guard lock(mutex);
    if (idle.empty()) {
      syscall(SYS_io_setup, kQueueDepth, &id);
    } else {
      id = idle.back();
      idle.pop_back();
    }
  }
  ~Queue() {
    std::lock_guard lock(mutex);
    if (id) idle.push_back(id);
  }

  aio_context_t id = 0;

 private:
  static inline std::mutex mutex;
  static inline auto& idle = *new std::vector<aio_context_t>;
};

struct Descriptors : std::unordered_map<const std::string*, int> {
  int of(const std::string* path) {
    const auto [found, is_new] = emplace(path, -1);
    if (is_new) found->second = open(path->c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC);
    return found->second;
  }
  ~Descriptors() {
    for (const auto& each : *this) {
      if (each.second >= 0) close(each.second);
    }
  }
};

// Calls `done` with each request that ends, and its result.
template <class Done>
void submit_all(std::vector<iocb*>& requests, Done&& done) {
  const Queue queue;
  io_event events[kQueueDepth];
  long sent = 0, pending = 0, count = queue.id ? requests.size() : 0;
  while (sent < count || pending) {
    if (const long room = std::min(count - sent, kQueueDepth - pending)) {
      const long taken = syscall(SYS_io_submit, queue.id, room, requests.data() + sent);
      sent += std::max(taken, 1L);  // The one that was refused is passed over.
      pending += std::max(taken, 0L);
    }
    if (!pending) continue;
    const long least = sent < count ? (pending + 3) / 4 : pending;
    const long ended = syscall(SYS_io_getevents, queue.id, least, kQueueDepth, events, nullptr);
    for (long i = 0; i < ended; ++i, --pending) done(events[i].data, events[i].res);
  }
}

}  // namespace

void DirectReads::run() {
  if (wanted_.empty()) return;
  const uint64_t unit = alignment;
  Descriptors descriptors;
  std::vector<iocb> blocks(wanted_.size());
  std::vector<iocb*> requests;
  uint64_t bytes = 0;
  for (size_t i = 0; i < wanted_.size() && bytes < kMostBytes; ++i) {
    const int descriptor = descriptors.of(wanted_[i].path);
    if (descriptor < 0) continue;
    iocb& block = blocks[i];
    const uint64_t lead = wanted_[i].offset % unit;
    block.aio_data = i;
    block.aio_lio_opcode = IOCB_CMD_PREAD;
    block.aio_fildes = descriptor;
    block.aio_offset = wanted_[i].offset - lead;
    block.aio_nbytes = (lead + wanted_[i].part->size + unit - 1) / unit * unit;
    block.aio_buf = bytes;
    bytes += (block.aio_nbytes + kPageBytes - 1) / kPageBytes * kPageBytes;
    requests.push_back(&block);
  }
  thread_local Buffer room;
  if (room.size < bytes + kPageBytes) room = Buffer(bytes + bytes / 8 + kPageBytes);
  const auto start = (reinterpret_cast<uintptr_t>(room.data.get()) | (kPageBytes - 1)) + 1;
  for (iocb* block : requests) block->aio_buf += start;

  submit_all(requests, [&](uint64_t i, int64_t result) {
    View*& part = wanted_[i].part;
    const uint64_t lead = wanted_[i].offset % unit;
    if (result == -EINVAL) alignment = kPageBytes;
    if (result < static_cast<int64_t>(lead + part->size)) return;
    part->data = reinterpret_cast<const uint8_t*>(blocks[i].aio_buf + lead);
    part = nullptr;
  });
  for (const Wanted& each : wanted_) {
    if (each.part) will_need(*each.part);
  }
}

}  // namespace tfra
