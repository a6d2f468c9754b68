// The kernels of Operation::kFactor, among which a plan chooses.
#pragma once

#include <array>
#include <string_view>

#include "ffi/problem.h"

namespace metalqr::cpu {

// A plan's `kernel`. Exported programs hold these numbers. With kAny, the backend chooses.
enum class FactorKernel { kAny, kLanes, kColumns, kColumnTree, kStrips, kStripTree };

// From kLanes on.
inline constexpr std::array<std::string_view, 5> kFactorKernelNames = {
    "lanes", "columns", "column_tree", "strips", "strip_tree"};

// Whether a kernel serves a problem, at any batch, within its bound on workspace and at a speed
// that is worth measuring.
bool takes(FactorKernel kernel, const Problem& problem);

// The kernel that a plan (plan.h) names, if it takes the problem, and otherwise kAny.
FactorKernel planned_kernel(std::string_view plan, const Problem& problem);

}  // namespace metalqr::cpu
