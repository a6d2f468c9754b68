// The CPU backend.
#pragma once

#include "ffi/problem.h"

namespace xla::ffi {
class ThreadPool;
}

namespace metalqr::cpu {

// Computes every output of a batch, for any Operation, and returns when it is done. `pool` may be
// null. The workspace slot is not used, and `plan` is a hint. Throws std::bad_alloc if memory runs
// out.
void run(const Problem& problem, const Batch& batch, xla::ffi::ThreadPool* pool,
         std::string_view plan = {});

}  // namespace metalqr::cpu
