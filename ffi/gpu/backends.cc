#include "ffi/gpu/backends.h"

#include <algorithm>
#include <stdexcept>

#include "ffi/backends/encoders.h"

namespace metalqr {

const std::vector<Backend>& gpu_backends() {
  static const std::vector<Backend> backends = {
      {"register", Operation::kFactor, encode_on_chip},
      {"threadgroup", Operation::kFactor,
       [](const Problem& problem, const Plan& plan, const Limits& limits) {
         return (plan.get("panel.row_threads") ? encode_panels : encode_on_chip)(problem, plan,
                                                                                 limits);
       }},
      {"streaming", Operation::kFactor, encode_panels},
      {"blocked", Operation::kFactor, encode_panels},
      {"apply", Operation::kApply, encode_apply},
      {"pseudo_inverse", Operation::kPseudoInverse, encode_small_apply},
      {"solve", Operation::kSolve, encode_solve},
      {"pullback", Operation::kPullback, encode_pullback},
      {"tangents", Operation::kTangents, encode_derivative},
  };
  return backends;
}

Program encode(const Backend& backend, const Problem& problem, const Plan& plan,
               const Limits& limits) {
  if (auto program = backend.encode(problem, plan, limits)) {
    // `tune` has a short call done many times over, so that it outlasts the dispatch.
    constexpr int kMostRepeats = 64;
    std::vector<Dispatch>& steps = program->dispatches;
    const size_t once = steps.size(), repeats = std::clamp(plan.get("repeats"), 1, kMostRepeats);
    while (steps.size() < repeats * once) steps.push_back(steps[steps.size() - once]);
    return std::move(*program);
  }
  // Small tiles that any device takes, and steps that take any shape.
  static const Plan safe(
      "version=" + std::to_string(kPlanVersion) +
      " panel.row_threads=32 panel.column_threads=8 panel.row_slots=4 panel.column_slots=2"
      " span=2 block=32 down=2 across=2 row_blocks=2 column_blocks=1 depth=16 groups=64");
  const auto general = backend.operation == Operation::kFactor ? encode_panels : backend.encode;
  if (auto program = general(problem, safe, limits)) return *program;
  throw std::invalid_argument("jax_metalqr: no plan of backend " + std::string(backend.name) +
                              " fits this shape");
}

}  // namespace metalqr
