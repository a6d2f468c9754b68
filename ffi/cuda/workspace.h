// Device memory for a call that came with too small a workspace, as an exported program may when
// it runs on another GPU or another release.
#pragma once

#include <list>
#include <mutex>

#include "ffi/cuda/driver.h"

namespace metalqr::cuda {

// One for each GPU, and never destroyed.
class Workspaces {
 public:
  // Memory for the work that is enqueued on a stream while this object lives.
  class Lease {
   public:
    Lease(Workspaces& owner, size_t bytes, Stream stream);
    Lease(const Lease&) = delete;
    ~Lease();
    char* data() const { return data_; }

   private:
    char* data_ = nullptr;
    Stream stream_;
    bool captured_;
  };

 private:
  struct Block {
    Workspaces* owner;
    char* data;
    size_t bytes;
    bool in_use;
  };

  char* lend_to_graph(size_t bytes, Stream stream);
  Block& take(size_t bytes);

  std::mutex mutex_;
  std::list<Block> blocks_;
};

}  // namespace metalqr::cuda
