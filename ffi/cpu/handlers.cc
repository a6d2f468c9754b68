#include "ffi/targets.h"

namespace metalqr {

std::vector<Target> cpu_targets() { return {}; }

}  // namespace metalqr
