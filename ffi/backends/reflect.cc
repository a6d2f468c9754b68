#include "ffi/backends/reflect.h"

namespace metalqr {
namespace {

// C = (I - V T V^H) C, or with T^H if `adjoint`, where C is the target.
void reflect_block(Steps& steps, const Params& block, const Plan& plan) {
  const Steps::Scope scope(steps);
  const int64_t m = block.rows, n = block.columns, size = block.count;
  const auto multiply = [&](Place a, Place b, Place target, int64_t rows, int64_t columns,
                            int64_t terms) {
    Params params = operands(b, target, rows, columns);
    params.reflectors = a;
    params.count = terms;
    return params;
  };

  const Place v = steps.allocate(m, size);
  Params vectors = operands(block.reflectors, v, m, size);
  vectors.portion = kVectors;
  steps.extract(vectors);
  // V^H X. Its partial sums take at most an eighth of the size of C, or the size of V.
  const auto project = [&](Place x, int64_t columns) {
    Params params = multiply(transposed(v), x, kNoPlace, size, columns, m);
    params.adjoint = true;
    return steps.product(params, plan, true, m * std::max(n / 8, size));
  };

  const Place t = transposed(steps.allocate(size, size));
  {
    const Steps::Scope gram_scope(steps);
    Params factor = operands(project(v, size), t, size, size);
    factor.tau = block.tau;
    factor.count = size;
    factor.adjoint = block.adjoint;
    steps.block_factor(factor);
  }
  const Place w = project(block.target, n), tw = steps.allocate(size, n);
  steps.product(multiply(t, w, tw, size, n, size), plan.within("short"));
  Params update = multiply(v, tw, block.target, m, n, size);
  update.subtract = true;
  steps.product(update, plan);
}

}  // namespace

void reflect(Steps& steps, const Params& params, const Plan& plan) {
  if (steps.team(plan)) return steps.apply(params, plan);
  const int64_t size = plan.get("block");
  if (size == 0 || params.scaling == kScale) throw Unfit{};

  const bool from_identity = params.source.slot == kNowhere;
  if (params.source.slot != params.target.slot) {
    Params start = params;
    start.scaling = kAsItIs;
    start.portion = from_identity ? kIdentity : kWhole;
    if (from_identity) start.source = params.reflectors;
    steps.extract(start);
  }
  const int64_t blocks = divide_up(params.count, size);
  for (int64_t i = 0; i < blocks; ++i) {
    const int64_t j = (params.adjoint ? i : blocks - 1 - i) * size, left = from_identity ? j : 0;
    Params block =
        operands(kNoPlace, from(params.target, j, left), params.rows - j, params.columns - left);
    block.reflectors = from(params.reflectors, j, j);
    block.tau = from(params.tau, 0, j);
    block.count = std::min(size, params.count - j);
    block.adjoint = params.adjoint;
    reflect_block(steps, block, plan);
  }
}

}  // namespace metalqr
