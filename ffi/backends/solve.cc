// The triangular solve, shaders/solve.metal or substitute.metal. It reads no plan parameter, and
// takes any shape.

#include <algorithm>
#include <string>

#include "ffi/backends/encoders.h"
#include "ffi/backends/rows.h"
#include "ffi/backends/team.h"

namespace metalqr {
namespace {

// The shader's strip and blocks.
int64_t scratch_scalars(int width, int threads, int matrices) {
  return threads * (width + 1) + matrices * block_scalars(width, width);
}

// The program of substitute.metal, if the problem is small enough for it.
std::optional<Program> substitution(const Problem& p, const Limits& limits) {
  constexpr int kMostRows = 4;  // each reads R anew
  if (p.rows > kMostRows || p.columns * info(p.dtype).bytes > 2 * kRowBytes || p.columns > 32)
    return {};
  int lanes = 1;
  while (lanes < p.columns) lanes *= 2;
  const int rows = p.rows == 3 ? 4 : p.rows;
  const Team team = {p.dtype, 1, lanes, lanes, 1};
  const auto kernel = make_kernel("substitute", p.dtype, {kRowThreads, 0, 0}, limits, team.type(),
                                  kRowThreads, rows);
  if (!kernel) return {};
  Dispatch dispatch = {
      *kernel, {}, kRowThreads / lanes / rows, 1, flops(p.dtype) * kRowThreads * lanes};
  dispatch.params.rows = p.rows;
  dispatch.params.columns = p.columns;
  dispatch.params.adjoint = p.adjoint;
  return Program{{dispatch}};
}

}  // namespace

std::optional<Program> encode_solve(const Problem& problem, const Plan&, const Limits& limits) {
  if (auto program = substitution(problem, limits)) return program;
  const DtypeInfo& type = info(problem.dtype);
  // All blocks of a row are equally wide.
  const int widest = kRowBytes / type.bytes;
  const int64_t blocks = divide_up(problem.columns, widest);
  const int width = 4 * static_cast<int>(divide_up(problem.columns, 4 * blocks));

  const int budget = std::min(limits.scratch_bytes, kScratchBudget);
  int threads = std::min(limits.threads, kRowThreads) / 32 * 32, matrices = 1;
  const auto fits = [&](int threads, int matrices) {
    return type.bytes * scratch_scalars(width, threads, matrices) <= budget;
  };
  // With many rows, every thread should own one. With few, most of the work is reading R.
  const int64_t rows = 2 * problem.rows >= width ? problem.rows : kRowThreads;
  while (threads >= 64 && !fits(threads, std::max<int64_t>(threads / rows, 1))) {
    threads = threads / 64 * 32;
  }
  if (threads < 32 || !fits(threads, 1)) return std::nullopt;
  while (2 * matrices * problem.rows <= threads && fits(threads, 2 * matrices)) matrices *= 2;

  const auto kernel =
      make_kernel("solve", problem.dtype, {threads, scratch_scalars(width, threads, matrices), 128},
                  limits, std::string(type.shader_name), width, threads, matrices);
  if (!kernel) return std::nullopt;
  Dispatch dispatch = {*kernel, {}};
  dispatch.params.rows = static_cast<int>(problem.rows);
  dispatch.params.columns = static_cast<int>(problem.columns);
  dispatch.params.adjoint = problem.adjoint;
  dispatch.matrices_per_group = matrices;
  dispatch.groups_per_matrix = divide_up(problem.rows, threads);
  dispatch.flops_per_group =
      flops(problem.dtype) / 2 * threads * problem.columns * (problem.columns + width);
  return Program{{dispatch}, 0};
}

}  // namespace metalqr
