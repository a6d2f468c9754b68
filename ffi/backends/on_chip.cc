// One dispatch for the whole QR: small.metal if a team is one row of lanes, else on_chip.metal. The
// plan has a team (team.h), and:
//
//   stage       pivots a stage; divides column_threads
//   threads     of a threadgroup, where a team is part of a SIMD-group
//   exact       1 compiles for this shape, as small.metal needs; 0 for all that the tile holds
//   staged      1 has small.metal move matrices through scratch
//   ahead       kilobytes by which small.metal prefetches its input
//   registers   the most that a thread should get

#include "ffi/backends/encoders.h"
#include "ffi/backends/team.h"

namespace metalqr {
namespace {

bool forms_q(const Problem& p) { return p.mode == kReduced || p.mode == kComplete; }

int64_t width(const Problem& p) {
  return p.mode == kComplete ? std::max(p.rows, p.columns) : p.columns;
}

std::optional<Kernel> small_kernel(const Problem& p, const Team& team, int64_t threads, int stage,
                                   const Plan& plan, const Limits& limits) {
  int64_t stash = 0;  // in packs; odd, so that teams use different banks
  for (int64_t j = 0; j < (forms_q(p) ? std::min(p.rows, p.columns) : 1); ++j) {
    stash += divide_up(3, team.pack()) + divide_up(p.rows - j / stage * stage, team.pack());
  }
  stash |= 1;
  const int64_t unit = std::max(team.column_threads, team.pack());
  const int64_t staging = plan.get("staged") ? (divide_up(p.rows * width(p), unit) + 1) * unit : 0;
  const int64_t scratch = threads / team.threads() * (staging + stash * team.pack());
  return make_kernel("small", p.dtype, {threads, scratch, plan.get("registers")}, limits,
                     team.type(), threads, staging, stash, p.rows, p.columns, stage, p.mode,
                     p.positive);
}

std::optional<Kernel> tile_kernel(const Problem& p, const Team& team, int64_t threads, int stage,
                                  const Plan& plan, const Limits& limits) {
  const bool exact = plan.get("exact");
  int64_t rows = exact ? p.rows : team.rows();
  if (p.mode == kComplete) rows = std::min(rows, team.columns());
  const int64_t columns = exact ? p.columns : team.columns();
  const int64_t scratch = team.scratch(team.mailboxes(std::max(forms_q(p) ? stage : 0, 2)));
  return make_kernel("on_chip", p.dtype, {threads, scratch, plan.get("registers")}, limits,
                     team.type(), threads, rows, columns, stage, p.mode, p.positive, exact);
}

}  // namespace

std::optional<Program> encode_on_chip(const Problem& p, const Plan& plan, const Limits& limits) {
  const auto team = Team::of(p.dtype, plan);
  const int stage = plan.get("stage");
  if (!team || team->rows() < p.rows || team->columns() < width(p)) return {};
  if (stage == 0 || team->column_threads % stage != 0) return {};
  const bool in_simd_group = team->threads() <= 32;
  const int64_t threads = in_simd_group ? plan.get("threads", 32) : team->threads();
  const bool small = in_simd_group && team->row_threads == 1 && plan.get("exact");
  const auto kernel = (small ? small_kernel : tile_kernel)(p, *team, threads, stage, plan, limits);
  if (!kernel) return {};

  Dispatch dispatch = {*kernel, {}};
  dispatch.params.rows = p.rows;
  dispatch.params.columns = p.columns;
  dispatch.params.count = plan.get("ahead") * 1024 / (p.rows * p.columns * info(p.dtype).bytes);
  dispatch.matrices_per_group = threads / team->threads();
  dispatch.flops_per_group = 4 * flops(p.dtype) * threads * team->row_slots * team->column_slots *
                             std::min(p.rows, p.columns);
  return Program{{dispatch}, 0};
}

}  // namespace metalqr
