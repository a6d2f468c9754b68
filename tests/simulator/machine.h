// What depends on the processor: switching stacks, and flushing subnormals.
#pragma once

#include <cstdint>

#include "include/intrinsics.h"

// Suspends the caller in `*from`, and resumes `to`, whose own call then returns `result`.
extern "C" sim::Bits sim_switch(void** from, void* to, sim::Bits result) asm("sim_switch");

namespace sim {

#if defined(__x86_64__)

// It leaves by a jump, which is predicted far better than a return onto another stack.
asm(R"(.text
sim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  mov %rdx, %rax
  pop %rcx
  jmp *%rcx
)");
constexpr int kFrameWords = 8, kResumeWord = 6;
constexpr uint64_t kFlushSubnormals = 0x8040;
inline uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }

#elif defined(__aarch64__)

asm(R"(.text
.p2align 2
sim_switch:
  stp x29, x30, [sp, #-160]!
  stp x19, x20, [sp, #16]
  stp x21, x22, [sp, #32]
  stp x23, x24, [sp, #48]
  stp x25, x26, [sp, #64]
  stp x27, x28, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x9, sp
  str x9, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #16]
  ldp x21, x22, [sp, #32]
  ldp x23, x24, [sp, #48]
  ldp x25, x26, [sp, #64]
  ldp x27, x28, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  ldp x29, x30, [sp], #160
  mov x0, x2
  br x30
)");
constexpr int kFrameWords = 20, kResumeWord = 1;
constexpr uint64_t kFlushSubnormals = 1 << 24;
inline uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }

#else
#error "The simulator needs x86-64 or arm64."
#endif

// What to hand `sim_switch` so that `start`, which never returns, runs on the stack below `top`.
inline void* new_fiber(char* top, void (*start)()) {
  void** frame = reinterpret_cast<void**>(top) - kFrameWords;
  frame[kResumeWord] = reinterpret_cast<void*>(start);
  return frame;
}

}  // namespace sim
