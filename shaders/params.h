// What the host and the kernels agree on. Plain C++ that every compiler here takes.
#pragma once

enum Mode { kReduced, kComplete, kTriangle, kRaw };

enum Slot {
  kInput0,
  kInput1,
  kInput2,
  kInput3,
  kInput4,
  kOutput0,
  kOutput1,
  kWorkspace,
  kSlots,
  kNowhere = -1
};

// What a kernel does about the scaling of columns.
enum Scaling {
  kAsItIs,
  kScale,         // scales what it reads, and writes the factors that undo it to `scales`
  kScaleAndUndo,  // scales what it reads, and unscales what it writes
};

// What extract.metal writes.
enum Portion {
  kWhole,     // all of the source, scaled if asked
  kUpper,     // R, unscaled, over zeros
  kFactored,  // R, unscaled, over the reflectors, in place
  kVectors,   // the reflectors' whole vectors
  kIdentity,  // the identity, with the signs of R's diagonal if `positive`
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
  Place source, target, reflectors, tau, scales, stack;
  int rows, columns;
  int count;      // of reflectors, or of terms in a sum
  int leaves;     // parts that the rows or terms are cut into; see each kernel
  int leaf_size;  // rows or terms of a part
  int portion;    // a Portion
  int scaling;    // a Scaling
  int positive;   // whether R's diagonal is made non-negative
  int adjoint;
  int subtract;  // whether a product is taken from the target instead of replacing it
};
