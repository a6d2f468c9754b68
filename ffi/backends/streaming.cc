// QR by panels over a column-major workspace, for matrices whose columns fit a team. The plan:
//
//   panel    columns a panel
//   span     columns whose reflectors update the rest of the matrix in one pass; a multiple of
//            `panel`. 0 leaves each panel alone until its turn, which moves the least memory but
//            gives a matrix one threadgroup at a time

#include "ffi/backends/encoders.h"
#include "ffi/backends/steps.h"

namespace metalqr {

std::optional<Program> encode_streaming(const Problem& p, const Plan& plan, const Limits& limits) {
  const int64_t m = p.rows, n = p.columns, k = std::min(m, n);
  const int64_t width = plan.get("panel"), span = plan.get("span");
  if (width == 0 || span % width != 0) return {};

  Steps steps(p.dtype, plan, limits);
  const Place a = row_major(kInput0, m, n);
  const Place work = p.mode == kRaw ? column_major(kOutput0, m, n) : steps.allocate(m, n);
  const Place tau = p.mode == kRaw ? column_major(kOutput1, 1, k) : steps.allocate(1, k);
  const Place scales = steps.allocate(1, n);

  // Operands for the columns [left, right) from row `top` down. The step that meets a column with
  // the first reflector takes it from the input.
  const auto on_columns = [&](int64_t top, int64_t left, int64_t right, bool fresh) {
    Params params = {};
    params.source = from(fresh ? a : work, top, left);
    params.target = from(work, top, left);
    params.scales = from(scales, 0, left);
    params.scaling = fresh ? kScale : kAsItIs;
    params.rows = m - top;
    params.columns = right - left;
    return params;
  };
  const auto update = [&](int64_t first, int64_t last, int64_t left, int64_t right) {
    if (first == last || left == right) return;
    Params params = on_columns(0, left, right, first == 0);
    params.reflectors = work;
    params.tau = tau;
    params.first = first;
    params.last = last;
    params.adjoint = true;
    steps.apply(params, "");
  };

  for (int64_t left = 0; left < k; left += width) {
    const int64_t right = std::min(left + width, k);
    if (span == 0) update(0, left, left, right);
    Params params = on_columns(left, left, right, left == 0);
    params.tau = from(tau, 0, left);
    steps.panel(params, m);
    if (span != 0) {
      const int64_t start = left / span * span, end = std::min(start + span, k);
      update(left, right, right, end);
      if (right == end) update(start, end, end, n);
    }
  }
  if (span == 0) update(0, k, k, n);

  const int64_t inner = p.mode == kComplete ? m : k;
  Params r = {};
  r.source = work;
  r.target = p.mode == kRaw ? work : row_major(kOutput1, inner, n);
  r.scales = scales;
  r.rows = inner;
  r.columns = n;
  r.mode = p.mode;
  r.positive = p.positive;
  steps.triangle(r);

  if (p.mode == kReduced || p.mode == kComplete) {
    Params q = {};
    q.source = kNoPlace;
    q.target = row_major(kOutput0, m, inner);
    q.reflectors = work;
    q.tau = tau;
    q.rows = m;
    q.columns = inner;
    q.last = k;
    q.positive = p.positive;
    steps.apply(q, "q_");
  }
  return steps.finish();
}

std::optional<Program> encode_apply(const Problem& p, const Plan& plan, const Limits& limits) {
  Steps steps(p.dtype, plan, limits);
  Params params = {};
  params.source = row_major(kInput2, p.rows, p.columns);
  params.target = row_major(kOutput0, p.rows, p.columns);
  params.reflectors = column_major(kInput0, p.rows, p.reflectors);
  params.tau = column_major(kInput1, 1, p.reflectors);
  params.rows = p.rows;
  params.columns = p.columns;
  params.last = p.reflectors;
  params.scaling = kScaleAndUndo;
  params.adjoint = p.adjoint;
  steps.apply(params, "");
  return steps.finish();
}

}  // namespace metalqr
