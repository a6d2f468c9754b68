#include "ffi/cpu/factor_kernel.h"

#include <algorithm>
#include <cstring>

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
  constexpr size_t kKey = 8;  // characters, which are compared as one word
  const auto digit = [plan](const char (&key)[kKey + 1]) {
    for (size_t at = kKey; at < plan.size(); ++at) {
      if (std::memcmp(&plan[at - kKey], key, kKey) != 0) continue;
      return at + 1 == plan.size() || plan[at + 1] == ' ' ? plan[at] - '0' : 0;
    }
    return 0;
  };
  static_assert(kPlanVersion <= 9);
  const auto kernel = static_cast<FactorKernel>(digit(" kernel="));
  return digit("version=") == kPlanVersion && takes(kernel, problem) ? kernel : FactorKernel::kAny;
}

}  // namespace metalqr::cpu
