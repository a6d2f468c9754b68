#include "ffi/cuda/workspace.h"

namespace metalqr::cuda {

Workspaces::Lease::Lease(Workspaces& owner, size_t bytes, Stream stream)
    : stream_(stream), captured_(is_capturing(stream)) {
  if (captured_) {
    data_ = owner.lend_to_graph(bytes, stream);
  } else {
    driver().allocate_async(&data_, bytes, stream);
  }
}

Workspaces::Lease::~Lease() {
  if (!captured_) driver().free_async.unchecked(data_, stream_);
}

// XLA nests what it captures in a larger graph, and a nested graph may not allocate. So the graph
// owns a block instead, and the driver hands that back once no copy of the graph can run.
char* Workspaces::lend_to_graph(size_t bytes, Stream stream) {
  CaptureStatus status;
  Graph graph;
  driver().capture_info(stream, &status, nullptr, &graph, nullptr, nullptr);
  Block& block = take(bytes);
  const auto hand_back = [](void* pointer) {  // may not call the driver
    Block& block = *static_cast<Block*>(pointer);
    const std::lock_guard lock(block.owner->mutex_);
    block.in_use = false;
  };
  UserObject object;
  driver().create_user_object(&object, &block, hand_back, 1, kNoDestructorSync);
  driver().retain_user_object(graph, object, 1, kMoveUserObject);
  return block.data;
}

Workspaces::Block& Workspaces::take(size_t bytes) {
  std::unique_lock lock(mutex_);
  for (Block& block : blocks_) {
    if (block.in_use || block.bytes < bytes) continue;
    block.in_use = true;
    return block;
  }
  lock.unlock();

  const RelaxedCapture relaxed;
  char* data = nullptr;
  driver().allocate(&data, bytes);

  lock.lock();
  return blocks_.emplace_back(Block{this, data, bytes, true});
}

}  // namespace metalqr::cuda
