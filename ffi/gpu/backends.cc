#include "ffi/gpu/backends.h"

#include <stdexcept>

namespace metalqr {

const std::vector<Backend>& gpu_backends() {
  static const std::vector<Backend> backends = {};
  return backends;
}

Program encode(const Backend& backend, const Problem& problem, const Plan& plan,
               const Limits& limits) {
  if (auto program = backend.encode(problem, plan, limits)) return *program;
  throw std::invalid_argument("no plan of backend " + std::string(backend.name) + " fits");
}

}  // namespace metalqr
