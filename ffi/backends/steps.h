// Writes a program step by step: one kernel a step, with its operands given as Params.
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

constexpr Place transposed(Place p) {
  return {p.offset, p.matrix_stride, p.column_stride, p.row_stride, p.slot};
}

// The part of a matrix from (row, column) on. A vector counts as one row.
constexpr Place from(Place place, int64_t row, int64_t column) {
  place.offset += row * place.row_stride + column * place.column_stride;
  return place;
}

constexpr Params operands(Place source, Place target, int64_t rows, int64_t columns) {
  Params params = {};
  params.source = source;
  params.target = target;
  params.rows = rows;
  params.columns = columns;
  params.leaves = 1;
  return params;
}

// The size of the shaders' Slab.
constexpr int64_t slab_scalars(int64_t side, int64_t depth, bool deep) {
  return deep ? side * (depth + 4) : depth * (side + 8);
}

// Thrown where the plan does not fit a step.
struct Unfit {};

class Steps {
 public:
  // The program that `write(steps)` makes, or nothing if the plan does not fit.
  template <typename Write>
  static std::optional<Program> record(Dtype dtype, const Limits& limits, Write write) {
    Steps steps(dtype, limits);
    try {
      write(steps);
    } catch (const Unfit&) {
      return {};
    }
    return steps.finish();
  }

  // A column-major matrix in the workspace.
  Place allocate(int64_t rows, int64_t columns);

  // While it lives, what is allocated is temporary.
  class Scope {
   public:
    explicit Scope(Steps& steps) : steps_(steps), used_(steps.used_) {}
    Scope(const Scope&) = delete;
    ~Scope() { steps_.used_ = used_; }

   private:
    Steps& steps_;
    int64_t used_;
  };

  std::optional<Team> team(const Plan& plan) const { return Team::of(dtype_, plan); }

  // These two take the plan's team, and `apply` also its chunk and loops.
  void panel(const Params& params, const Plan& plan);
  void apply(const Params& params, const Plan& plan);

  // Takes down, across, row_blocks, column_blocks, depth and units (product.metal). If
  // `split`, allocates the target and returns it, and cuts the sum into enough runs for the plan's
  // `groups` threadgroups, as far as `spare` scalars of workspace allow.
  // From `library` million multiplications on, a device may use its BLAS; 0 means never.
  Place product(Params params, const Plan& plan, bool split = false, int64_t spare = 0);

  void block_factor(const Params& params);
  void extract(const Params& params);
  void rescale(Params params);
  // All of `source` into `target`, with each column scaled.
  void scaled_copy(Params params);

 private:
  Steps(Dtype dtype, const Limits& limits) : dtype_(dtype), limits_(limits) {}
  Team team_holding(const Plan& plan, int64_t rows, int64_t columns) const;
  // Adds `name<type, arguments...>`. `work` counts a threadgroup's multiplications.
  template <typename... Numbers>
  void add(const char* name, const std::string& type, Resources resources, const Params& params,
           int64_t groups, double work, Numbers... arguments);
  Program finish();

  Dtype dtype_;
  const Limits& limits_;
  Program program_;
  int64_t used_ = 0, most_used_ = 0;  // of the workspace, in scalars
};

}  // namespace metalqr
