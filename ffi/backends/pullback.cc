// The backward pass: the one kernel of derivative.cc where that fits, and else the four of
// shaders/pullback_steps.h. The plan has:
//
//   steps   1 takes the four in any case
//   units   1 lets their products use matrix units

#include <algorithm>
#include <string>

#include "ffi/backends/encoders.h"
#include "ffi/backends/rows.h"
#include "ffi/backends/steps.h"
#include "ffi/rounding.h"

namespace metalqr {
namespace {

// These are the shaders' too.
constexpr int64_t kSide = 32;    // of a tile of C, and of a threadgroup's pivots
constexpr int64_t kHeight = 64;  // of a strip of the result
constexpr int64_t kDepth = 16;

// With more, too few threadgroups share a core.
constexpr int kRegisters = 128;

// For the slabs of a tile, which take more than its division does.
constexpr int64_t tile_scratch(int64_t rows, int64_t columns) {
  const auto slab = [](int64_t side) {
    return std::max(slab_scalars(side, kDepth, true), slab_scalars(side, kDepth, false));
  };
  return 2 * (slab(rows) + slab(columns));
}

}  // namespace

std::optional<Program> encode_pullback(const Problem& problem, const Plan& plan,
                                       const Limits& limits) {
  if (!plan.get("steps")) {
    if (auto program = encode_derivative(problem, plan, limits)) return program;
  }
  const int64_t m = problem.rows, n = problem.columns, k = std::min(m, n), pitch = round_up(k, 8);
  if (m * std::max(n, pitch) > INT32_MAX) return {};  // the kernels index a matrix by int
  Params params = operands(kNoPlace, {0, (k + 3) * pitch, pitch, 1, kWorkspace}, m, n);
  params.tau = from(params.target, k, 0);
  params.count = problem.mode == kTriangle ? 0 : m;
  params.leaf_size = rounding_level(m);

  const DtypeInfo& type = info(problem.dtype);
  Program program = {{}, params.target.matrix_stride * type.bytes};
  // `work` counts a threadgroup's multiplications.
  const auto add = [&](const char* name, Resources resources, int64_t groups, double work,
                       auto... arguments) {
    const auto kernel = make_kernel(name, problem.dtype, resources, limits,
                                    std::string(type.shader_name), arguments...);
    if (!kernel) return false;
    program.dispatches.push_back({*kernel, params, 1, groups, work * flops(problem.dtype)});
    return true;
  };
  const bool units = plan.get("units") && problem.dtype == Dtype::kFloat32;
  const int registers = type.bytes > 8 ? 0 : kRegisters;
  // Plain products hold more operands, so with few registers a thread has half as many sums.
  const int halved = !units && type.bytes <= 8 && limits.registers <= kRegisters ? 2 : 1;
  const int64_t width = kRowBytes / type.bytes / halved, sides = divide_up(k, kSide);
  const int64_t parts = m > 128 ? 4 : 1, across = units ? 1 : 2 * halved;
  const int64_t down = type.bytes > 4 ? 4 : 2;
  const bool fits =
      add("pullback_pivots", {32 * parts, 32 * parts, 64}, sides, 3.0 * kSide * m, parts) &&
      add("pullback_doubts", {32 * down, tile_scratch(kSide, width), 0}, sides,
          1.0 * kSide * k * (m + 2 * k), down, width, units) &&
      add("pullback_turn", {64 * across, tile_scratch(kSide, kSide), registers},
          sides * (sides + 1) / 2, 2.0 * kSide * kSide * (m + n), across, units) &&
      add("pullback_rows", {128, tile_scratch(kHeight, width), registers}, divide_up(m, kHeight),
          1.0 * kHeight * k * (2 * k + n), width, units);
  return fits ? std::optional(program) : std::nullopt;
}

}  // namespace metalqr
