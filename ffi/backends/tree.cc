#include "ffi/backends/tree.h"

namespace metalqr {

Tree::Tree(Steps& steps, const Params& panel, const Plan& plan)
    : steps_(steps), plan_(plan), root_(panel) {
  const auto team = steps.team(plan);
  const int64_t n = panel.columns;
  if (!team || team->rows() < 4 * n || panel.rows <= team->rows()) throw Unfit{};
  while (root_.rows > team->rows()) {
    Params level = root_;
    level.leaf_size = team->rows();
    level.leaves = 1 + divide_up(level.rows - n, level.leaf_size);
    const int64_t last_rows = level.rows - n - int64_t{level.leaves - 2} * level.leaf_size;
    const int64_t stacked = (level.leaves - 1) * n + std::min(last_rows, n);
    level.stack = steps.allocate(stacked, n);
    level.tau = steps.allocate(n, level.leaves);
    level.count = n;
    root_ = operands(level.stack, level.stack, stacked, n);

    const Steps::Scope scope(steps);
    if (level.scaling == kScale) level.scales = steps.allocate(n, level.leaves);
    steps.panel(level, plan);
    if (level.scaling == kScale) {
      Params runs = operands(level.scales, level.stack, stacked, n);
      runs.scales = panel.scales;
      runs.leaves = level.leaves;
      runs.leaf_size = n;
      steps.rescale(runs);
    }
    levels_.push_back(level);
  }
  root_.tau = panel.tau;
  steps.panel(root_, plan);
}

void Tree::descend(Place target) {
  for (size_t i = levels_.size(); i-- > 0;) {
    Params level = levels_[i];
    level.reflectors = level.target;
    level.source = level.stack;
    if (i == 0) level.target = target;
    level.scaling = kAsItIs;
    steps_.apply(level, plan_);
  }
}

}  // namespace metalqr
