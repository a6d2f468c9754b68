// What the host and the kernels agree on. Plain C++ that every compiler here takes.
#pragma once

enum Mode { kReduced, kComplete, kTriangle, kRaw };

// The run-time arguments of a dispatch.
struct Params {
  long batch;        // matrices in the buffers; set by the device
  long first_group;  // index of the dispatch's first threadgroup; set by the device
  int rows;          // of the input matrix
  int columns;
  int mode;      // a Mode
  int positive;  // whether R's diagonal is made non-negative
};
