// The FFI handlers of the CPU backend.

#include "ffi/call.h"
#include "ffi/cpu/cpu.h"
#include "ffi/targets.h"

namespace metalqr {
namespace {

namespace ffi = xla::ffi;

template <Operation kOperation>
ffi::Error execute(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   ffi::Dictionary attributes) {
  return guarded([&] {
    const Call call = read_call(kOperation, operands, results, attributes);
    cpu::run(call.problem, call.batch, &pool, call.plan);
  });
}

template <Operation kOperation>
XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  static const auto* const bound = ffi::Ffi::Bind()
                                       .Ctx<ffi::ThreadPool>()
                                       .RemainingArgs()
                                       .RemainingRets()
                                       .Attrs()
                                       .To(execute<kOperation>)
                                       .release();
  return bound->Call(frame);
}

}  // namespace

std::vector<Target> cpu_targets() {
  return {{"metalqr_cpu", "cpu", {{"execute", handler<Operation::kFactor>}}},
          {"metalqr_cpu_apply", "cpu", {{"execute", handler<Operation::kApply>}}},
          {"metalqr_cpu_solve", "cpu", {{"execute", handler<Operation::kSolve>}}},
          {"metalqr_cpu_pullback", "cpu", {{"execute", handler<Operation::kPullback>}}},
          {"metalqr_cpu_tangents", "cpu", {{"execute", handler<Operation::kTangents>}}},
          {"metalqr_cpu_pseudo_inverse", "cpu", {{"execute", handler<Operation::kPseudoInverse>}}}};
}

}  // namespace metalqr
