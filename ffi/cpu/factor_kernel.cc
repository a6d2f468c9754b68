#include "ffi/cpu/factor_kernel.h"

#include <algorithm>

#include "ffi/plan.h"

namespace metalqr::cpu {

bool takes(FactorKernel kernel, const Problem& p) {
  constexpr int64_t kMostLaneEntries = 1 << 14;  // 2 MB for a thread, in the widest vectors
  constexpr int64_t kMostColumns = 64;
  constexpr int64_t kTreeRowsPerColumn = 8;  // so that two leaves halve the rows, at least
  const int64_t columns = std::max(p.columns, p.mode == kComplete ? p.rows : 0);
  const bool tall = p.mode != kComplete && p.rows >= kTreeRowsPerColumn * columns;
  switch (kernel) {
    case FactorKernel::kLanes:
      return p.rows * columns <= kMostLaneEntries;
    case FactorKernel::kColumns:
      return columns <= kMostColumns;
    case FactorKernel::kColumnTree:
      return tall && columns <= kMostColumns;
    case FactorKernel::kStrips:
      return true;
    case FactorKernel::kStripTree:
      return tall;
    default:
      return false;
  }
}

// Reads the text in place, since building a Plan takes as long as a small factorization.
FactorKernel planned_kernel(std::string_view plan, const Problem& problem) {
  const auto digit = [plan](std::string_view key) {
    const size_t found = plan.find(key);
    if (found == plan.npos) return 0;
    const std::string_view value = plan.substr(found + key.size(), 2);
    return value.size() == 1 || (value.size() == 2 && value[1] == ' ') ? value[0] - '0' : 0;
  };
  static_assert(kPlanVersion <= 9);
  const auto kernel = static_cast<FactorKernel>(digit(" kernel="));
  return digit("version=") == kPlanVersion && takes(kernel, problem) ? kernel : FactorKernel::kAny;
}

}  // namespace metalqr::cpu
