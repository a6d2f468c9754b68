// The GPU backends. Each turns a problem into a program, and knows no Metal and no CUDA.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ffi/gpu/program.h"
#include "ffi/plan.h"

namespace metalqr {

struct Backend {
  std::string_view name;  // its FFI target is "metalqr_" + name
  Operation operation;
  // The program for exactly this plan, or nothing if the plan does not fit problem or limits.
  std::optional<Program> (*encode)(const Problem&, const Plan&, const Limits&);
};

const std::vector<Backend>& gpu_backends();

// The program for `plan`, or for a safe plan if that one does not fit.
// Throws std::invalid_argument if none does.
Program encode(const Backend& backend, const Problem& problem, const Plan& plan,
               const Limits& limits);

}  // namespace metalqr
