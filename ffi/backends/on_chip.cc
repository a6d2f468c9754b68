// One dispatch of on_chip.metal. The plan:
//
//   row_threads, column_threads   the team's grid
//   stage       pivots a stage; divides column_threads
//   threads     of a threadgroup, where a team is part of a SIMD-group
//   exact       1 compiles for this shape alone; 0 for all shapes that need the same tile
//   staged      1 moves matrices through scratch; needs `exact` and a team within a SIMD-group
//   registers   the most that a thread should get

#include "ffi/backends/encoders.h"
#include "ffi/backends/team.h"

namespace metalqr {

std::optional<Program> encode_on_chip(const Problem& p, const Plan& plan, const Limits& limits) {
  const int64_t width = p.mode == kComplete ? std::max(p.rows, p.columns) : p.columns;
  auto team =
      Team::holding(p.dtype, plan.get("row_threads"), plan.get("column_threads"), p.rows, width);
  const int stage = plan.get("stage");
  const bool exact = plan.get("exact"), staged = plan.get("staged");
  if (!team || stage == 0 || team->column_threads % stage != 0) return {};
  team->publish = plan.get("publish");
  const bool shares_group = team->threads() <= 32;
  const int64_t threads = shares_group ? plan.get("threads", 32) : team->threads();
  if (threads == 0 || (staged && !(exact && shares_group))) return {};

  int64_t rows = exact ? p.rows : team->rows();
  if (p.mode == kComplete) rows = std::min(rows, team->columns());
  const int64_t columns = exact ? p.columns : round_up(p.columns, team->column_threads);
  const bool forms_q = p.mode == kReduced || p.mode == kComplete;
  int64_t scratch = team->scratch(team->mailboxes(std::max(forms_q ? stage : 0, 2)));
  if (staged) {
    const int64_t unit = std::max(team->column_threads, team->pack());
    scratch = std::max(scratch, (divide_up(p.rows * width, unit) | 1) * unit + unit);
  }
  const int64_t teams = threads / team->threads();
  const auto kernel = make_kernel(
      "on_chip", p.dtype, {threads, teams * scratch, plan.get("registers")}, limits, team->type(),
      threads, scratch, rows, columns, stage, p.mode, p.positive, exact, staged);
  if (!kernel) return {};

  Dispatch dispatch = {*kernel, {}};
  dispatch.params.rows = p.rows;
  dispatch.params.columns = p.columns;
  dispatch.matrices_per_group = teams;
  dispatch.flops_per_group =
      4 * flops(p.dtype) * teams * team->rows() * team->columns() * std::min(p.rows, p.columns);
  return Program{{dispatch}, 0};
}

}  // namespace metalqr
