// Reads XLA's operands, results and attributes as a Problem and a Batch, trusting none of them.
//
// Every target takes the operands of its Operation (problem.h) with any leading batch axes, and
// returns that operation's outputs and then a workspace, uint8 [batch..., bytes], which may be too
// small or empty. An empty output is [batch..., 0]. The attributes:
//
//   plan      string   every operation; see plan.h
//   mode      string   kFactor: "reduced", "complete", "r" or "raw"
//   positive  bool     kFactor
//   adjoint   bool     kApply, kSolve and kPseudoInverse
//
// kPullback's operands end with the cotangent of Q, which may be left out, and that of R.
#pragma once

#include <string_view>

#include "ffi/problem.h"
#include "xla/ffi/api/ffi.h"

namespace metalqr {

struct Call {
  Problem problem;
  Batch batch;
  std::string_view plan;
};

// Throws std::invalid_argument, naming what is wrong.
Call read_call(Operation operation, const xla::ffi::RemainingArgs& operands,
               const xla::ffi::RemainingRets& results, const xla::ffi::Dictionary& attributes);

// The exception being handled, as an error for XLA.
xla::ffi::Error current_error();

// Runs a handler's work, from which no exception may escape into XLA.
template <typename Work>
xla::ffi::Error guarded(const Work& work) {
  try {
    work();
    return xla::ffi::Error::Success();
  } catch (...) {
    return current_error();
  }
}

}  // namespace metalqr
