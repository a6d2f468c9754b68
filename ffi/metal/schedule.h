// Cuts a call into parts that Metal's limits on memory and on time allow. It calls no Metal.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ffi/gpu/program.h"
#include "ffi/problem.h"

namespace metalqr::metal {

// Metal does not report its cores. This is the fewest in any chip of that tier.
int cores_by_name(std::string_view device_name);

// How many matrices of the batch to run at a time, with no buffer above `longest_buffer` bytes.
// Throws std::runtime_error if one matrix is too many.
int64_t slice_length(const Program& program, const Batch& batch, int64_t longest_buffer);

// Some of a dispatch's threadgroups.
struct Piece {
  size_t dispatch;
  int64_t first_group, groups;
};

// The pieces of each command buffer, in the order in which they must run.
std::vector<std::vector<Piece>> schedule(const Program& program, int64_t batch, int cores);

}  // namespace metalqr::metal
