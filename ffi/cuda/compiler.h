// Compiles kernels with NVRTC. It needs no GPU.
#pragma once

#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "ffi/cuda/library.h"
#include "ffi/gpu/program.h"

namespace metalqr::cuda {

struct Compilation {
  std::string cubin;
  std::string log;  // warnings, and the assembler's count of registers and spills
};

// `capability` is a compute capability, such as 90. Failures throw std::runtime_error.
class Compiler {
 public:
  // Loads the first NVRTC in the settings whose code runs on a driver for this CUDA version.
  explicit Compiler(int newest_cuda_major);

  Compilation compile(const Kernel& kernel, int capability) const;

  // The cubin from the disk cache; else it is compiled and stored there. Threads that ask for
  // the same one share the work.
  std::string cached_cubin(const Kernel& kernel, int capability) const;

 private:
  std::vector<std::string> options(int capability) const;

  Library nvrtc_;
  std::string version_;  // tells builds of NVRTC apart
  bool has_own_cache_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_future<std::string>> under_way_;
};

}  // namespace metalqr::cuda
