#include "ffi/cpu/cpu.h"

#include "ffi/cpu/memory.h"
#include "ffi/cpu/variants.h"
#include "xla/ffi/api/ffi.h"

namespace metalqr::cpu {
namespace {

class XlaPool final : public Pool {
 public:
  explicit XlaPool(xla::ffi::ThreadPool* pool) : pool_(pool) {}

  int size() const override { return pool_ ? static_cast<int>(pool_->num_threads()) : 1; }
  void schedule(std::function<void()> work) const override { pool_->Schedule(std::move(work)); }

 private:
  xla::ffi::ThreadPool* pool_;
};

}  // namespace

void run(const Problem& problem, const Batch& batch, xla::ffi::ThreadPool* pool,
         std::string_view plan) {
  if (batch.count == 0) return;
  static Kernels* const fastest = supported_variants().front().run;
  for (const Slot slot : {kOutput0, kOutput1}) {
    const Batch::Buffer& output = batch.buffers[slot];
    prefer_huge_pages(output.data, batch.count * output.bytes_per_matrix);
  }
  const XlaPool xla_pool(pool);
  const Threads threads(xla_pool);
  fastest(problem, batch, threads, planned_kernel(plan, problem));
}

}  // namespace metalqr::cpu
