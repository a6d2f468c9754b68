// A file holds the whole key, the value, and a digest of both. So neither a collision of file names
// nor a damaged file can give a wrong value. A file gets its name by an atomic rename.

#include "ffi/cuda/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <tuple>
#include <vector>

namespace metalqr::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "kernel-";  // of every file that is ours to remove
constexpr size_t kDigestLength = 16;

// 64-bit FNV-1a, in hexadecimal.
std::string digest(std::string_view bytes) {
  unsigned long long hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  char text[kDigestLength + 1];
  std::snprintf(text, sizeof text, "%016llx", hash);
  return text;
}

std::string contents_of(std::string_view key, std::string_view value) {
  const std::string body = std::string(key) + '\0' + std::string(value);
  return body + digest(body);
}

}  // namespace

DiskCache::DiskCache(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status;
  if (stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
      !(status.st_mode & (S_IWGRP | S_IWOTH))) {
    folder_ = folder;
  }
}

fs::path DiskCache::file_of(std::string_view key) const {
  return folder_ / (std::string(kPrefix) + digest(key));
}

std::optional<std::string> DiskCache::read(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path file = file_of(key);
  std::ostringstream buffer;
  buffer << std::ifstream(file, std::ios::binary).rdbuf();
  const std::string contents = buffer.str();
  const size_t overhead = key.size() + 1 + kDigestLength;
  if (contents.size() < overhead) return std::nullopt;
  std::string value = contents.substr(key.size() + 1, contents.size() - overhead);
  if (contents != contents_of(key, value)) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  return value;
}

void DiskCache::write(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  const std::string file = file_of(key), contents = contents_of(key, value);
  std::string temporary = file + ".XXXXXX";
  const int descriptor = mkstemp(temporary.data());  // readable by its owner alone
  if (descriptor < 0) return;
  const ssize_t written = ::write(descriptor, contents.data(), contents.size());
  if (close(descriptor) != 0 || written != static_cast<ssize_t>(contents.size()) ||
      std::rename(temporary.c_str(), file.c_str()) != 0) {
    unlink(temporary.c_str());
  }
  trim();
}

void DiskCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().string().rfind(kPrefix, 0) != 0) continue;
    const uintmax_t bytes = entry->file_size(error);  // fails if another process has removed it
    if (!error) files.emplace_back(entry->last_write_time(error), bytes, entry->path());
  }
  std::sort(files.rbegin(), files.rend());
  uintmax_t total = 0;
  for (const auto& [time, bytes, path] : files) {
    if ((total += bytes) > kCapacityBytes) fs::remove(path, error);
  }
}

}  // namespace metalqr::cuda
