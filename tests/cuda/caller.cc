// Calls an FFI handler as XLA would, on buffers that need not exist.

#include <cstring>
#include <string>
#include <vector>

#include "xla/ffi/api/c_api.h"

extern "C" void* standin_stream();

namespace {

thread_local std::string error_text;

XLA_FFI_Api api() {
  XLA_FFI_Api api = {XLA_FFI_Api_STRUCT_SIZE};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* args) {
    error_text = args->message;
    return reinterpret_cast<XLA_FFI_Error*>(&error_text);
  };
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = standin_stream();
    return nullptr;
  };
  return api;
}

}  // namespace

// The buffers are the operands and then the results, and the last is the workspace. Each has a row
// of `shapes`: its rank, and then its sizes. Returns an error, or null.
extern "C" const char* standin_call(XLA_FFI_Handler* handler, bool initialize, const char* plan,
                                    const char* mode, bool adjoint, XLA_FFI_DataType dtype,
                                    int operands, int results, int64_t (*shapes)[4],
                                    void** addresses) {
  XLA_FFI_Buffer buffers[7];
  void* pointers[7];
  for (int i = 0; i < operands + results; ++i) {
    const auto type = i + 1 < operands + results ? dtype : XLA_FFI_DataType_U8;
    buffers[i] = {
        XLA_FFI_Buffer_STRUCT_SIZE, nullptr, type, addresses[i], shapes[i][0], shapes[i] + 1};
    pointers[i] = &buffers[i];
  }
  std::vector<XLA_FFI_ArgType> operand_types(operands, XLA_FFI_ArgType_BUFFER);
  std::vector<XLA_FFI_RetType> result_types(results, XLA_FFI_RetType_BUFFER);

  XLA_FFI_ByteSpan spans[] = {{"adjoint", 7},
                              {"mode", 4},
                              {"plan", 4},
                              {"positive", 8},
                              {mode, std::strlen(mode)},
                              {plan, std::strlen(plan)}};
  bool no = false;
  XLA_FFI_Scalar flags[] = {{XLA_FFI_DataType_PRED, &adjoint}, {XLA_FFI_DataType_PRED, &no}};
  XLA_FFI_AttrType types[] = {XLA_FFI_AttrType_SCALAR, XLA_FFI_AttrType_STRING,
                              XLA_FFI_AttrType_STRING, XLA_FFI_AttrType_SCALAR};
  XLA_FFI_ByteSpan* names[] = {&spans[0], &spans[1], &spans[2], &spans[3]};
  void* values[] = {&flags[0], &spans[4], &spans[5], &flags[1]};

  const XLA_FFI_Api functions = api();
  XLA_FFI_CallFrame frame = {XLA_FFI_CallFrame_STRUCT_SIZE, nullptr, &functions};
  frame.stage = initialize ? XLA_FFI_ExecutionStage_INITIALIZE : XLA_FFI_ExecutionStage_EXECUTE;
  frame.args = {XLA_FFI_Args_STRUCT_SIZE, nullptr, operands, operand_types.data(), pointers};
  frame.rets = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, results, result_types.data(),
                pointers + operands};
  frame.attrs = {XLA_FFI_Attrs_STRUCT_SIZE, nullptr, 4, types, names, values};
  return handler(&frame) ? error_text.c_str() : nullptr;
}

extern "C" bool standin_can_be_captured(XLA_FFI_Handler* handler) {
  XLA_FFI_Metadata metadata = {XLA_FFI_Metadata_STRUCT_SIZE};
  XLA_FFI_Metadata_Extension extension = {};
  extension.extension_base.struct_size = XLA_FFI_Metadata_Extension_STRUCT_SIZE;
  extension.extension_base.type = XLA_FFI_Extension_Metadata;
  extension.metadata = &metadata;
  const XLA_FFI_Api functions = api();
  XLA_FFI_CallFrame frame = {XLA_FFI_CallFrame_STRUCT_SIZE, &extension.extension_base, &functions};
  return !handler(&frame) && metadata.traits & XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;
}
