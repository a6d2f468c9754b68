// Calls an FFI handler of a float32 factorization as XLA would, on buffers that need not exist.

#include <cstring>
#include <string>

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

// The shapes are those of A, Q, R and the workspace, three sizes each. Returns an error, or null.
extern "C" const char* standin_call(XLA_FFI_Handler* handler, bool initialize, const char* plan,
                                    int64_t* shapes, void** addresses) {
  XLA_FFI_Buffer buffers[4];
  void* pointers[4];
  for (int i = 0; i < 4; ++i) {
    const auto dtype = i < 3 ? XLA_FFI_DataType_F32 : XLA_FFI_DataType_U8;
    buffers[i] = {
        XLA_FFI_Buffer_STRUCT_SIZE, nullptr, dtype, addresses[i], i < 3 ? 3 : 2, shapes + 3 * i};
    pointers[i] = &buffers[i];
  }
  XLA_FFI_ArgType operand_type = XLA_FFI_ArgType_BUFFER;
  XLA_FFI_RetType result_types[] = {XLA_FFI_RetType_BUFFER, XLA_FFI_RetType_BUFFER,
                                    XLA_FFI_RetType_BUFFER};

  XLA_FFI_ByteSpan spans[] = {
      {"mode", 4}, {"plan", 4}, {"positive", 8}, {"reduced", 7}, {plan, std::strlen(plan)}};
  bool no = false;
  XLA_FFI_Scalar positive = {XLA_FFI_DataType_PRED, &no};
  XLA_FFI_AttrType types[] = {XLA_FFI_AttrType_STRING, XLA_FFI_AttrType_STRING,
                              XLA_FFI_AttrType_SCALAR};
  XLA_FFI_ByteSpan* names[] = {&spans[0], &spans[1], &spans[2]};
  void* values[] = {&spans[3], &spans[4], &positive};

  const XLA_FFI_Api functions = api();
  XLA_FFI_CallFrame frame = {XLA_FFI_CallFrame_STRUCT_SIZE, nullptr, &functions};
  frame.stage = initialize ? XLA_FFI_ExecutionStage_INITIALIZE : XLA_FFI_ExecutionStage_EXECUTE;
  frame.args = {XLA_FFI_Args_STRUCT_SIZE, nullptr, 1, &operand_type, pointers};
  frame.rets = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, 3, result_types, pointers + 1};
  frame.attrs = {XLA_FFI_Attrs_STRUCT_SIZE, nullptr, 3, types, names, values};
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
