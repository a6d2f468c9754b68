// The steps that the backends for matrices larger than a tile are made of.
#pragma once

#include <optional>

#include "ffi/backends/team.h"
#include "ffi/gpu/program.h"
#include "ffi/plan.h"

namespace metalqr {

inline constexpr Place kNoPlace = {0, 0, 0, 0, kNowhere};

constexpr Place row_major(Slot slot, int64_t rows, int64_t columns) {
  return {0, rows * columns, columns, 1, slot};
}

constexpr Place column_major(Slot slot, int64_t rows, int64_t columns) {
  return {0, rows * columns, 1, rows, slot};
}

// The part of a matrix from (row, column) on. A vector counts as one row.
constexpr Place from(Place place, int64_t row, int64_t column) {
  place.offset += row * place.row_stride + column * place.column_stride;
  return place;
}

// Writes a program, step by step. Each step takes its operands as the Params of its kernel.
class Steps {
 public:
  Steps(Dtype dtype, const Plan& plan, const Limits& limits)
      : dtype_(dtype), plan_(plan), limits_(limits) {}

  // A column-major matrix in the workspace.
  Place allocate(int64_t rows, int64_t columns);

  // panel.metal. `tallest` is the height of the matrix's first panel.
  void panel(const Params& params, int64_t tallest);
  // apply.metal, with the plan's parameters that start with `prefix`.
  void apply(const Params& params, const std::string& prefix);
  // triangle.metal
  void triangle(const Params& params);

  // The program, or nothing if the plan did not fit some step.
  std::optional<Program> finish();

 private:
  void add(const std::optional<Kernel>& kernel, const Params& params, int64_t groups, double work);

  Dtype dtype_;
  const Plan& plan_;
  const Limits& limits_;
  Program program_;
  int64_t workspace_ = 0;  // in scalars
  bool fits_ = true;
};

}  // namespace metalqr
