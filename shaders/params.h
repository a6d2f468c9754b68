// What the host and the kernels agree on. Plain C++ that every compiler here takes.
#pragma once

enum Mode { kReduced, kComplete, kTriangle, kRaw };

enum Slot { kInput0, kInput1, kInput2, kOutput0, kOutput1, kWorkspace, kSlots, kNowhere = -1 };

// What a kernel does about the scaling of columns.
enum Scaling {
  kAsItIs,
  kScale,         // scales what it reads, and writes the factors that undo it to `scales`
  kScaleAndUndo,  // scales what it reads, and unscales what it writes
};

// Where an operand of each matrix lies, in scalars. A vector's entries are adjacent.
struct Place {
  long offset, matrix_stride, row_stride, column_stride;
  int slot;  // a Slot
};

// The run-time arguments of a dispatch. Each kernel's file says which it reads.
struct Params {
  long batch;        // matrices in the buffers; set by the device
  long first_group;  // index of the dispatch's first threadgroup; set by the device
  Place source, target, reflectors, tau, scales;
  int rows, columns;
  int first, last;  // a range of reflectors
  int mode;         // a Mode
  int scaling;      // a Scaling
  int positive;     // whether R's diagonal is made non-negative
  int adjoint;
};
