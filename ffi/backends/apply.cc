// ormqr. The plan is that of `reflect`.

#include "ffi/backends/encoders.h"
#include "ffi/backends/reflect.h"

namespace metalqr {

std::optional<Program> encode_apply(const Problem& p, const Plan& plan, const Limits& limits) {
  Params params = operands(row_major(kInput2, p.rows, p.columns),
                           row_major(kOutput0, p.rows, p.columns), p.rows, p.columns);
  params.reflectors = column_major(kInput0, p.rows, p.reflectors);
  params.tau = column_major(kInput1, 1, p.reflectors);
  params.count = p.reflectors;
  params.scaling = kScaleAndUndo;
  params.adjoint = p.adjoint;
  return Steps::record(p.dtype, limits, [&](Steps& steps) { reflect(steps, params, plan); });
}

}  // namespace metalqr
