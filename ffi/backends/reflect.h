// Applies a run of reflectors to a matrix: one by one in registers if the plan has a team for it,
// else as compact WY blocks, I - V T V^H, by matrix products.
#pragma once

#include "ffi/backends/steps.h"

namespace metalqr {

// `params` are as for Steps::apply, and so is the plan if it has a team. If not, it is as for
// Steps::product, with `block` reflectors to a block, and there must be no scaling to keep.
void reflect(Steps& steps, const Params& params, const Plan& plan);

}  // namespace metalqr
