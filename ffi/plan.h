// The kernel parameters that Python chose for a call.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace metalqr {

// Raised whenever a parameter changes its meaning. A plan of another version reads as empty.
inline constexpr int kPlanVersion = 1;

// A plan is a hint: a backend that finds one empty or unfit takes safe values of its own.
class Plan {
 public:
  Plan() = default;

  // Reads "version=1 name=value ...". Any other text gives an empty plan.
  explicit Plan(std::string_view text);

  // The value of `name`, or `absent`. Values lie in [0, 2^20].
  int get(std::string_view name, int absent = 0) const;

  // This plan, overridden by the parameters "scope.name" under their short names.
  Plan within(std::string_view scope) const;

 private:
  std::map<std::string, int, std::less<>> values_;
};

}  // namespace metalqr
