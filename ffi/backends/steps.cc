#include "ffi/backends/steps.h"

namespace metalqr {
namespace {

// Far more than the largest matrix takes with a sensible plan.
constexpr size_t kLongestProgram = 1 << 18;

// Sums of equal terms err in one direction, so a product's sum is cut at least this often.
constexpr int64_t kLongestSum = 2048;
// A shorter run costs more to write out and add up than it saves.
constexpr int64_t kShortestSum = 128;

Team extracting_team(Dtype dtype) { return {dtype, 8, 16, 4, 4}; }

bool by_rows(const Place& place) { return place.column_stride == 1; }

void require(bool fits) {
  if (!fits) throw Unfit{};
}

}  // namespace

template <typename... Numbers>
void Steps::add(const char* name, const std::string& type, Resources resources,
                const Params& params, int64_t groups, double work, Numbers... arguments) {
  const auto kernel = make_kernel(name, dtype_, resources, limits_, type, arguments...);
  require(kernel && program_.dispatches.size() < kLongestProgram);
  program_.dispatches.push_back({*kernel, params, 1, groups, work * flops(dtype_)});
}

Place Steps::allocate(int64_t rows, int64_t columns) {
  const Place place = {used_, 0, 1, rows, kWorkspace};
  used_ += round_up(rows * columns, 8);  // so that each starts a 32-byte memory sector
  most_used_ = std::max(most_used_, used_);
  return place;
}

Team Steps::team_holding(const Plan& plan, int64_t rows, int64_t columns) const {
  const auto found = team(plan);
  require(found && rows <= found->rows() && columns <= found->columns());
  return *found;
}

void Steps::panel(const Params& params, const Plan& plan) {
  const bool leaves = params.leaves > 1;
  const Team team = team_holding(plan, leaves ? params.leaf_size : params.rows, params.columns);
  add("panel", team.type(), {team.threads(), team.scratch(team.mailboxes(2)), 0}, params,
      params.leaves, 2.0 * team.rows() * team.columns() * team.columns(), leaves,
      by_rows(params.source), params.scaling);
}

void Steps::apply(const Params& params, const Plan& plan) {
  const Team team = team_holding(plan, params.leaves > 1 ? params.leaf_size : params.rows, 1);
  const int chunk = plan.get("chunk", 1), loops = plan.get("loops", 1);
  require(0 < chunk && chunk <= 32 && loops > 0);
  add("apply", team.type(), {team.threads(), team.scratch(chunk * team.mailbox()), 0}, params,
      params.leaves * divide_up(params.columns, team.columns()),
      2.0 * team.rows() * team.columns() * params.count, chunk,
      round_up(divide_up(team.row_slots, loops), team.pack()), params.source.slot == kNowhere,
      by_rows(params.source), by_rows(params.target), params.scaling);
}

Place Steps::product(Params params, const Plan& plan, bool split, int64_t spare) {
  const int64_t down = plan.get("down"), across = plan.get("across"), depth = plan.get("depth");
  const int64_t row_blocks = plan.get("row_blocks"), column_blocks = plan.get("column_blocks");
  for (int64_t size : {down, across, depth / 16, row_blocks / 2, column_blocks}) {
    require(is_power_of_two(size) && size <= 8);
  }
  const int64_t threads = 32 * down * across;
  const int64_t rows = 8 * row_blocks * down, columns = 8 * column_blocks * across;
  require(depth % 16 == 0 && row_blocks % 2 == 0 && std::max({rows, columns, depth}) <= threads &&
          std::min(rows, columns) * depth >= threads);
  const int64_t tiles = divide_up(params.rows, rows) * divide_up(params.columns, columns);

  const int64_t size = int64_t{params.rows} * params.columns;
  int64_t runs = 1;
  if (split && size <= kLongestSide) {
    runs = std::min({plan.get("groups") / tiles, params.count / kShortestSum, spare / size});
    runs = std::max(runs, divide_up(params.count, kLongestSum));
  }
  params.leaf_size = round_up(divide_up(params.count, std::max<int64_t>(runs, 1)), depth);
  params.leaves = divide_up(params.count, params.leaf_size);
  if (split) params.target = allocate(params.rows, int64_t{params.columns} * params.leaves);

  const bool a_deep = by_rows(params.reflectors), b_deep = params.source.row_stride == 1;
  const int64_t slabs = slab_scalars(rows, depth, a_deep) + slab_scalars(columns, depth, b_deep);
  const std::string scalar(info(dtype_).shader_name);
  add("product", scalar, {threads, 2 * slabs, 0}, params, tiles * params.leaves,
      1.0 * rows * columns * params.leaf_size, down, across, row_blocks, column_blocks, depth,
      a_deep, b_deep, plan.get("units") && dtype_ == Dtype::kFloat32);
  const int64_t least = plan.get("library");
  program_.dispatches.back().suits_library = least > 0 && 1e-6 * size * params.count >= least;
  if (params.leaves > 1) {
    constexpr int kThreads = 128;
    params.count = size;
    add("sum", scalar, {kThreads, 0, 0}, params, divide_up(size, kThreads),
        kThreads * params.leaves, kThreads);
  }
  return params.target;
}

void Steps::block_factor(const Params& params) {
  constexpr int kThreads = 64;
  require(params.count <= 256);
  add("block_factor", std::string(info(dtype_).shader_name), {kThreads, 0, 0}, params,
      divide_up(params.count, kThreads / 32), kThreads * params.count * params.count, kThreads,
      params.count <= 32    ? 1
      : params.count <= 128 ? 4
                            : 8);
}

void Steps::extract(const Params& params) {
  const Team team = extracting_team(dtype_);
  add("extract", team.type(), {team.threads(), team.scratch(0), 0}, params,
      divide_up(params.rows, team.rows()) * divide_up(params.columns, team.columns()),
      team.rows() * team.columns());
}

void Steps::rescale(Params params) {
  const Team team = {dtype_, 256, 1, 8, 1};
  // Each threadgroup reads all the scales of its column, so it takes several times as many rows.
  params.count = round_up(std::min<int64_t>(4 * int64_t{params.leaves}, params.rows), team.rows());
  add("rescale", team.type(), {team.threads(), team.scratch(0), 0}, params,
      params.columns * divide_up(params.rows, params.count), params.count);
}

void Steps::scaled_copy(Params params) {
  const Scope scope(*this);
  const Place scales = params.scales;
  params.leaf_size = extracting_team(dtype_).rows();
  params.leaves = divide_up(params.rows, params.leaf_size);
  params.scales = allocate(params.columns, params.leaves);
  params.scaling = kScale;
  params.portion = kWhole;
  extract(params);
  params.source = params.scales;
  params.scales = scales;
  rescale(params);
}

Program Steps::finish() {
  for (Dispatch& dispatch : program_.dispatches) {
    Params& p = dispatch.params;
    for (Place* place : {&p.source, &p.target, &p.reflectors, &p.tau, &p.scales, &p.stack}) {
      if (place->slot == kWorkspace) place->matrix_stride = most_used_;
    }
  }
  program_.workspace_bytes = most_used_ * info(dtype_).bytes;
  return std::move(program_);
}

}  // namespace metalqr
