// The encoders of gpu_backends(). Each file says which plan parameters it reads.
#pragma once

#include <optional>

#include "ffi/gpu/program.h"
#include "ffi/plan.h"

namespace metalqr {

std::optional<Program> encode_on_chip(const Problem&, const Plan&, const Limits&);
std::optional<Program> encode_panels(const Problem&, const Plan&, const Limits&);
std::optional<Program> encode_apply(const Problem&, const Plan&, const Limits&);
std::optional<Program> encode_small_apply(const Problem&, const Plan&, const Limits&);
std::optional<Program> encode_solve(const Problem&, const Plan&, const Limits&);
std::optional<Program> encode_derivative(const Problem&, const Plan&, const Limits&);
std::optional<Program> encode_pullback(const Problem&, const Plan&, const Limits&);

}  // namespace metalqr
