// The derivatives of small matrices of one exact shape, shaders/pullback.metal and tangents.metal.
// It reads no plan parameter.

#include <algorithm>
#include <string>

#include "ffi/backends/encoders.h"
#include "ffi/backends/rows.h"
#include "ffi/backends/team.h"
#include "ffi/rounding.h"

namespace metalqr {

namespace {

// How many matrices a threadgroup takes: the fewest that leave few lanes without a row.
int64_t matrices_per_group(int64_t rows, int64_t most) {
  const auto share = [&](int64_t count) { return 1.0 * count * rows / round_up(count * rows, 32); };
  int64_t best = std::clamp<int64_t>(rows <= 16 ? 64 / rows : 1, 1, most);
  for (int64_t count = best + 1; count <= most; ++count) {
    if (share(count) > 1.1 * share(best)) best = count;
  }
  return best;
}

}  // namespace

std::optional<Program> encode_derivative(const Problem& problem, const Plan&,
                                         const Limits& limits) {
  const DtypeInfo& type = info(problem.dtype);
  const int64_t m = problem.rows, n = problem.columns, k = std::min(m, n);
  const int64_t row_registers = n * type.bytes / 4;
  if (4 * row_registers > round_up(limits.registers, 8))
    return std::nullopt;  // three rows, and the rest
  const int64_t used = block_scalars(m, n) + 2 * block_scalars(m, k) + block_scalars(n, k) +
                       block_scalars(k, n) + divisor_scalars(problem.dtype, k);
  const int64_t pack = 16 / type.bytes, scalars = (used / pack | 1) * pack;
  const int64_t most = std::min(std::min(limits.threads, kRowThreads) / 32 * 32 / m,
                                limits.scratch_bytes / (type.bytes * scalars));
  if (most == 0) return std::nullopt;
  const int64_t matrices = matrices_per_group(m, most);
  const int64_t threads = round_up(std::max(matrices * m, n), 32);
  // With more, registers would bound the threadgroups on a core before scratch does.
  const int registers = std::max<int64_t>(72, round_up(48 + 4 * row_registers, 8));

  const char* name = problem.operation == Operation::kPullback ? "pullback" : "tangents";
  const auto kernel = make_kernel(name, problem.dtype, {threads, matrices * scalars, registers},
                                  limits, std::string(type.shader_name), m, n, threads, matrices,
                                  rounding_level(m), problem.mode != kTriangle);
  if (!kernel) return std::nullopt;
  Dispatch dispatch = {*kernel, {}};
  dispatch.matrices_per_group = matrices;
  dispatch.flops_per_group = flops(problem.dtype) * 4 * matrices * m * n * k;
  return Program{{dispatch}, 0};
}

}  // namespace metalqr
