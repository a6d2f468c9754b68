#include "ffi/backends/steps.h"

namespace metalqr {

Place Steps::allocate(int64_t rows, int64_t columns) {
  const Place place = {workspace_, 0, 1, rows, kWorkspace};
  workspace_ += round_up(rows * columns, 8);  // so that each starts a 32-byte memory sector
  return place;
}

void Steps::panel(const Params& params, int64_t tallest) {
  auto team = Team::holding(dtype_, plan_.get("panel_row_threads"),
                            plan_.get("panel_column_threads"), tallest, plan_.get("panel"));
  if (!team) return add({}, params, 0, 0);
  // Lower panels take a half or a quarter of the tile: faster steps for two more kernels.
  for (int halvings = 0; halvings < 2 && team->row_slots >= 8; ++halvings) {
    const int64_t half = divide_up(team->row_slots, 2);
    if (half * team->row_threads >= params.rows) team->row_slots = half;
  }
  const int64_t stage = plan_.get("panel_stage", team->column_threads);
  if (stage == 0 || team->column_threads % stage != 0) return add({}, params, 0, 0);
  add(team_kernel("panel", *team, team->threads(), team->scratch(team->mailboxes(2)),
                  plan_.get("panel_registers"), limits_, stage),
      params, 1, 2.0 * team->rows() * team->columns() * team->columns());
}

void Steps::apply(const Params& params, const std::string& prefix) {
  const auto get = [&](const char* name, int absent = 0) {
    return plan_.get(prefix + name, plan_.get(name, absent));
  };
  const auto team = Team::holding(dtype_, get("row_threads"), get("column_threads"), params.rows,
                                  get("block", 1));
  const int chunk = get("chunk");
  if (!team || team->columns() == 0 || chunk == 0 || chunk > 32) return add({}, params, 0, 0);
  const int64_t skip =
      round_up(divide_up(team->row_slots, std::max(get("loops"), 1)), team->pack());
  add(team_kernel("apply", *team, team->threads(), team->scratch(chunk * team->mailbox()),
                  get("registers"), limits_, chunk, skip),
      params, divide_up(params.columns, team->columns()),
      2.0 * team->rows() * team->columns() * (params.last - params.first));
}

void Steps::triangle(const Params& params) {
  const Team team = {dtype_, 8, 16, 4, 4};
  add(team_kernel("triangle", team, team.threads(), team.scratch(0), 0, limits_), params,
      divide_up(params.rows, team.rows()) * divide_up(params.columns, team.columns()),
      team.rows() * team.columns());
}

std::optional<Program> Steps::finish() {
  if (!fits_) return {};
  for (Dispatch& dispatch : program_.dispatches) {
    Params& p = dispatch.params;
    for (Place* place : {&p.source, &p.target, &p.reflectors, &p.tau, &p.scales}) {
      if (place->slot == kWorkspace) place->matrix_stride = workspace_;
    }
  }
  program_.workspace_bytes = workspace_ * info(dtype_).bytes;
  return std::move(program_);
}

void Steps::add(const std::optional<Kernel>& kernel, const Params& params, int64_t groups,
                double work) {
  fits_ = fits_ && kernel;
  if (fits_) program_.dispatches.push_back({*kernel, params, 1, groups, work * flops(dtype_)});
}

}  // namespace metalqr
