// What Python tells the CUDA device when the package is imported.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ffi/gpu/program.h"

namespace metalqr::cuda {

// A place where NVRTC may be.
struct NvrtcFiles {
  int cuda_major;
  std::vector<std::string> libraries;  // to load in this order; NVRTC itself is the last
};

struct Settings {
  std::vector<NvrtcFiles> nvrtc;  // the first that loads and that the driver supports is used
  std::string cache_folder;       // empty for no disk cache
  std::optional<Limits> ceiling;  // lowers a GPU's own limits
};

// To be written only before the first use of a GPU or the compiler.
inline Settings& settings() {
  static auto* const all = new Settings;
  return *all;
}

}  // namespace metalqr::cuda
