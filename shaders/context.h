// What a kernel is handed. A kernel is a function template of the form
//
//   template <typename T, int...> INLINE void name(CONSTANT Params& p, Context<T> c);
#pragma once

#include "params.h"
#include "scalar.h"

template <typename T>
struct Context {
  // Each buffer starts at the batch's first matrix and is aligned to 16 bytes.
  const DEVICE T* input0;
  const DEVICE T* input1;
  const DEVICE T* input2;
  const DEVICE T* input3;
  const DEVICE T* input4;
  DEVICE T* output0;
  DEVICE T* output1;
  DEVICE T* workspace;
  SHARED T* scratch;  // the threadgroup's memory, aligned to 16 bytes
  long group;         // the threadgroup's index in a one-dimensional grid
  int index;          // the thread's index in its threadgroup; index % 32 is its lane
};
