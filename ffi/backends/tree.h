// TSQR of a panel that is taller than a team, with exactly the reflectors that geqrf would find.
//
// Split the panel into its head A1, the top square, and the rest A2 = Q2 R2. Householder QR treats
// the rows below the head only through inner products, which Q2 keeps. So the short panel [A1; R2]
// has the same R and tau as the tall one, and diag(I, Q2) turns its vectors, or its Q, into the
// tall one's. Any orthogonal Q2 will do, such as independent leaves, level upon level. Nothing is
// reconstructed, so deficient rank is harmless and the signs are LAPACK's.
#pragma once

#include <vector>

#include "ffi/backends/steps.h"

namespace metalqr {

class Tree {
 public:
  // Walks up and factors the root. `panel` is as for Steps::panel, but its target is not written.
  // The plan's team factors the leaves, "root." the root, and "down." walks down, if `descends`.
  Tree(Steps& steps, const Params& panel, const Plan& plan, bool descends);

  // The factored root, whose top square holds R.
  const Params& root() const { return root_; }

  // Walks down, turning `source`, which has the root's shape, into the full-height `target`.
  void descend(Place source, Place target);

 private:
  Steps& steps_;
  Plan down_;
  std::vector<Params> levels_;
  Params root_;
};

}  // namespace metalqr
