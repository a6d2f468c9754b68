// What Python tells the CUDA device when the package is imported.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ffi/cuda/library.h"
#include "ffi/gpu/program.h"

namespace metalqr::cuda {

struct Settings {
  std::vector<LibraryFiles> nvrtc, cublas;
  std::string cache_folder;       // empty for no disk cache
  std::optional<Limits> ceiling;  // lowers a GPU's own limits
};

// To be written only before the first use of a GPU or the compiler.
inline Settings& settings() {
  static auto* const all = new Settings;
  return *all;
}

}  // namespace metalqr::cuda
