#include "ffi/plan.h"

#include <algorithm>
#include <charconv>

namespace metalqr {

Plan::Plan(std::string_view text) {
  constexpr int kLargest = 1 << 20;  // the product of three values fits 64 bits
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
    const size_t equals = item.find('=');
    const char* end = item.data() + item.size();
    int value = -1;
    if (equals == item.npos || std::from_chars(item.data() + equals + 1, end, value).ptr != end ||
        value < 0 || value > kLargest) {
      values_.clear();
      return;
    }
    values_.emplace(item.substr(0, equals), value);
  }
  if (get("version") != kPlanVersion) values_.clear();
}

int Plan::get(std::string_view name, int absent) const {
  const auto found = values_.find(name);
  return found == values_.end() ? absent : found->second;
}

Plan Plan::within(std::string_view scope) const {
  const std::string prefix = std::string(scope) + ".";
  Plan inner = *this;
  for (const auto& [name, value] : values_) {
    if (name.compare(0, prefix.size(), prefix) == 0)
      inner.values_[name.substr(prefix.size())] = value;
  }
  return inner;
}

}  // namespace metalqr
