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
  // Walks up and factors the root. `panel` is as for Steps::panel; its target holds the leaves'
  // reflectors, or is nowhere if there will be no descent. The plan gives one team for all steps.
  Tree(Steps& steps, const Params& panel, const Plan& plan);

  // The factored root, whose top square holds R.
  const Params& root() const { return root_; }

  // Walks down, turning what now stands in the root's place into the full-height `target`.
  void descend(Place target);

 private:
  Steps& steps_;
  const Plan& plan_;
  std::vector<Params> levels_;
  Params root_;
};

}  // namespace metalqr
