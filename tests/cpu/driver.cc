// Runs the CPU kernels without XLA, so that they can be sanitized and emulated.
//
//   driver           lists the variants that this processor supports
//   driver VARIANT   answers requests: a Request and its inputs on stdin, the outputs on stdout

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <thread>

#include "ffi/cpu/variants.h"

namespace metalqr::cpu {
namespace {

struct Request {
  int64_t operation, dtype, rows, columns, mode, positive, reflectors, adjoint;
  int64_t kernel, count, threads,
      bytes_per_matrix[kWorkspace];  // a negative `threads` stalls the pool
};

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

// Starts a thread for each piece of work, or with `stalled` holds it all back until the call has
// returned, as a pool does whose threads are busy.
class TestPool final : public Pool {
 public:
  TestPool(int size, bool stalled) : size_(size), stalled_(stalled) {}
  ~TestPool() {
    for (const auto& work : held_) work();
    for (std::thread& thread : threads_) thread.join();
  }

  int size() const override { return size_; }
  void schedule(std::function<void()> work) const override {
    stalled_ ? void(held_.push_back(std::move(work)))
             : void(threads_.emplace_back(std::move(work)));
  }

 private:
  int size_;
  bool stalled_;
  mutable std::vector<std::function<void()>> held_;
  mutable std::vector<std::thread> threads_;
};

// Ends at a page that faults, because AddressSanitizer does not see masked loads and stores.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(size_t bytes) : bytes_(bytes), usable_((bytes / page_ + 1) * page_) {
    base_ = static_cast<char*>(
        mmap(nullptr, usable_ + page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    require(base_ != MAP_FAILED, "mmap");
    protect(PROT_READ | PROT_WRITE);
    std::memset(base_, 0xff, usable_);  // NaN, which shows an entry that is never written
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(base_, usable_ + page_); }

  char* data() const { return base_ + usable_ - bytes_; }

  void read_input() const {
    require(std::fread(data(), 1, bytes_, stdin) == bytes_, "short input");
    protect(PROT_READ);
  }
  void write_output() const {
    require(std::fwrite(data(), 1, bytes_, stdout) == bytes_, "short output");
  }

 private:
  void protect(int access) const { require(mprotect(base_, usable_, access) == 0, "mprotect"); }

  const size_t page_ = sysconf(_SC_PAGESIZE), bytes_, usable_;
  char* base_;
};

void answer(const Variant& variant, const Request& r) {
  const Problem problem{Operation(r.operation), Dtype(r.dtype),  r.rows,       r.columns,
                        Mode(r.mode),           r.positive != 0, r.reflectors, r.adjoint != 0};
  Batch batch;
  batch.count = r.count;
  std::deque<GuardedBuffer> buffers;
  for (int slot = 0; slot < kWorkspace; ++slot) {
    const GuardedBuffer& buffer = buffers.emplace_back(r.count * r.bytes_per_matrix[slot]);
    batch.buffers[slot] = {buffer.data(), r.bytes_per_matrix[slot]};
    if (slot < kOutput0) buffer.read_input();
  }
  const TestPool pool(std::abs(r.threads), r.threads < 0);
  const auto kernel = FactorKernel(r.kernel);
  require(kernel == FactorKernel::kAny || takes(kernel, problem), "unfit kernel");
  variant.run(problem, batch, Threads(pool), kernel);
  for (const Slot slot : {kOutput0, kOutput1}) buffers[slot].write_output();
  std::fflush(stdout);
}

}  // namespace
}  // namespace metalqr::cpu

int main(int argc, char** argv) {
  using namespace metalqr::cpu;
  for (const Variant& variant : supported_variants()) {
    if (argc == 1) {
      std::puts(variant.name);
    } else if (std::strcmp(variant.name, argv[1]) == 0) {
      for (Request request; std::fread(&request, sizeof request, 1, stdin);)
        answer(variant, request);
    }
  }
}
