// Bytes by key, in files that any number of processes share.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace metalqr::cuda {

// No trouble with the disk is an error: a read then misses, and a write does nothing.
class DiskCache {
 public:
  // A write removes the files longest unused until the rest fit in this.
  static constexpr uintmax_t kCapacityBytes = 256 << 20;

  // Creates the folder. The cache holds code, so it stays off if another user could write there.
  explicit DiskCache(const std::filesystem::path& folder);

  std::optional<std::string> read(std::string_view key) const;
  void write(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path file_of(std::string_view key) const;
  void trim() const;

  std::filesystem::path folder_;  // empty if the cache is off
};

}  // namespace metalqr::cuda
