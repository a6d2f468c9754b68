// The FFI targets that Python registers with XLA.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "xla/ffi/api/c_api.h"

namespace metalqr {

struct Target {
  std::string name;                                // starts with "metalqr"
  std::string platform;                            // "cpu" or "CUDA"
  std::map<std::string, XLA_FFI_Handler*> stages;  // "execute", and perhaps "initialize"
};

std::vector<Target> cpu_targets();
std::vector<Target> gpu_targets();

}  // namespace metalqr
