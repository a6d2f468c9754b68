#include "ffi/metal/schedule.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

namespace metalqr::metal {
namespace {

// All of a command buffer's memory must be resident at once. An 8 GB Mac grants some 5 GB.
constexpr int64_t kSliceBytes = int64_t{1} << 30;

// With a busy display, macOS stops GPU work after some 250 ms. This much takes 50 ms on a core that
// reaches a sixteenth of an M1 core's 325 GFLOP/s.
constexpr double kFlopsPerCore = 1e9;

// Keeps the number of threads in a grid within 31 bits.
constexpr double kLargestGrid = (1 << 21) - 1;

}  // namespace

int cores_by_name(std::string_view name) {
  const auto has = [&](std::string_view word) { return name.find(word) != name.npos; };
  return has("Ultra") ? 48 : has("Max") ? 24 : has("Apple M") && has("Pro") ? 14 : 7;
}

int64_t slice_length(const Program& program, const Batch& batch, int64_t longest_buffer) {
  int64_t widest = program.workspace_bytes, total = program.workspace_bytes;
  for (int slot = 0; slot < kWorkspace; ++slot) {
    widest = std::max(widest, batch.buffers[slot].bytes_per_matrix);
    total += batch.buffers[slot].bytes_per_matrix;
  }
  if (widest > longest_buffer) {
    throw std::runtime_error("one matrix exceeds this GPU's longest buffer, " +
                             std::to_string(longest_buffer) + " bytes");
  }
  const int64_t most = std::clamp<int64_t>(kSliceBytes / total, 1, longest_buffer / widest);
  // Any four matrices fill a multiple of 16 bytes, so the next slice stays aligned.
  return most >= batch.count ? batch.count : most > 4 ? most / 4 * 4 : most;
}

std::vector<std::vector<Piece>> schedule(const Program& program, int64_t batch, int cores) {
  std::vector<std::vector<Piece>> buffers;
  double room = 0;  // flops for each core, in the last command buffer
  for (size_t index = 0; index < program.dispatches.size(); ++index) {
    const Dispatch& dispatch = program.dispatches[index];
    // A round is one threadgroup on every core.
    const double round = std::max(dispatch.flops_per_group, 1.0);
    for (int64_t first = 0, all = dispatch.groups(batch); first < all;) {
      if (round > room) {
        buffers.emplace_back();
        room = std::max(kFlopsPerCore, round);
      }
      const auto fitting =
          static_cast<int64_t>(std::min(std::floor(room / round) * cores, kLargestGrid));
      const int64_t groups = std::min(all - first, fitting);
      buffers.back().push_back({index, first, groups});
      room -= round * static_cast<double>((groups + cores - 1) / cores);
      first += groups;
    }
  }
  return buffers;
}

}  // namespace metalqr::metal
