#include "ffi/gpu/backends.h"

#include <stdexcept>

#include "ffi/backends/encoders.h"

namespace metalqr {

const std::vector<Backend>& gpu_backends() {
  static const std::vector<Backend> backends = {
      {"register", Operation::kFactor, encode_on_chip},
      {"threadgroup", Operation::kFactor,
       [](const Problem& problem, const Plan& plan, const Limits& limits) {
         return (plan.get("panel") ? encode_streaming : encode_on_chip)(problem, plan, limits);
       }},
      {"streaming", Operation::kFactor, encode_streaming},
      {"apply", Operation::kApply, encode_apply},
  };
  return backends;
}

Program encode(const Backend& backend, const Problem& problem, const Plan& plan,
               const Limits& limits) {
  if (auto program = backend.encode(problem, plan, limits)) return *program;
  // Small tiles that any device takes, with as many threads to a column as it needs.
  const auto general = backend.operation == Operation::kFactor ? encode_streaming : backend.encode;
  for (int threads = 32; threads <= limits.threads; threads *= 2) {
    if (threads * 8 < problem.rows && 2 * threads <= limits.threads) continue;
    const std::string count = std::to_string(threads);
    const Plan safe("version=" + std::to_string(kPlanVersion) + " panel_row_threads=" + count +
                    " row_threads=" + count +
                    " panel_column_threads=1 column_threads=1 panel=2 block=2 chunk=1");
    if (auto program = general(problem, safe, limits)) return *program;
  }
  throw std::invalid_argument("jax_metalqr: no plan of backend " + std::string(backend.name) +
                              " fits this shape");
}

}  // namespace metalqr
