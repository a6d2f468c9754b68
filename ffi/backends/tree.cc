#include "ffi/backends/tree.h"

namespace metalqr {

Tree::Tree(Steps& steps, const Params& panel, const Plan& plan, bool descends)
    : steps_(steps), down_(plan.within("down")), root_(panel) {
  const Plan root_plan = plan.within("root");
  const auto team = steps.team(plan), root_team = steps.team(root_plan);
  const int64_t n = panel.columns;
  if (!team || !root_team || std::min(team->rows(), root_team->rows()) < 4 * n) throw Unfit{};
  while (levels_.empty() || root_.rows > root_team->rows()) {
    Params level = root_;
    level.leaf_size = team->rows();
    level.leaves = 1 + divide_up(level.rows - n, level.leaf_size);
    const int64_t last_rows = level.rows - n - int64_t{level.leaves - 2} * level.leaf_size;
    const int64_t stacked = (level.leaves - 1) * n + std::min(last_rows, n);
    level.stack = steps.allocate(stacked, n);
    level.target = descends ? steps.allocate(level.rows, n) : kNoPlace;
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
  steps.panel(root_, root_plan);
}

void Tree::descend(Place source, Place target) {
  for (size_t i = levels_.size(); i-- > 0;) {
    Params level = levels_[i];
    level.reflectors = level.target;
    level.target = i == 0 ? target : level.source;
    level.source = source;
    level.scaling = kAsItIs;
    steps_.apply(level, down_);
    source = level.target;
  }
}

}  // namespace metalqr
