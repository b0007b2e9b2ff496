#include "whole_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace tfra {

void read_whole_file(std::string_view name, std::string& content) {
  const std::string path(name);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), path);
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &descriptor, [](const int* open_file) { close(*open_file); });
  struct stat status;
  if (fstat(descriptor, &status)) throw std::system_error(errno, std::generic_category(), path);
  if (S_ISDIR(status.st_mode)) throw std::system_error(EISDIR, std::generic_category(), path);
  content.resize(status.st_size);
  for (size_t done = 0; done < content.size();) {
    const ssize_t more = pread(descriptor, content.data() + done, content.size() - done, done);
    if (more < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category(), path);
    if (more == 0) throw Unavailable(path + ": the file changed while it was being read");
    if (more > 0) done += more;
  }
}

}  // namespace tfra
