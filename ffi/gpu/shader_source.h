// The text that a device compiles for a kernel.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "ffi/gpu/program.h"

namespace metalqr {

using ShaderFiles = std::map<std::string_view, std::string_view>;

// Every file of shaders/ by its path there, embedded at build time.
const ShaderFiles& shader_files();

inline constexpr char kEntryPoint[] = "metalqr_kernel";

// One translation unit with no local includes. `dialect` is "metal" or "cuda".
std::string shader_source(const Kernel& kernel, std::string_view dialect);

}  // namespace metalqr
