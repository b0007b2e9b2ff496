// The few parts of TensorFlow's C API that the ops use. They are declared here, and looked up when
// the library loads, so that one build needs no TensorFlow and runs in every version of it.
// tests/compat/test_c_api.py compares each with TensorFlow's own headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#ifndef TFRA_USE_TENSORFLOW_HEADERS
struct TF_KernelBuilder;
struct TF_OpDefinitionBuilder;
struct TF_OpKernelConstruction;
struct TF_OpKernelContext;
struct TF_ShapeInferenceContext;
struct TF_Tensor;
struct TF_Status;
enum TF_DataType : unsigned {};
enum TF_Code : unsigned {};
#endif

// X(result, name, parameters)
// clang-format off
#define TFRA_TENSORFLOW_FUNCTIONS(X) \
  X(TF_Status*, TF_NewStatus, ()) \
  X(void, TF_DeleteStatus, (TF_Status*)) \
  X(void, TF_SetStatus, (TF_Status*, TF_Code, const char*)) \
  X(TF_Code, TF_GetCode, (const TF_Status*)) \
  X(const char*, TF_Message, (const TF_Status*)) \
  X(void*, TF_TensorData, (const TF_Tensor*)) \
  X(size_t, TF_TensorByteSize, (const TF_Tensor*)) \
  X(void, TF_DeleteTensor, (TF_Tensor*)) \
  X(TF_OpDefinitionBuilder*, TF_NewOpDefinitionBuilder, (const char*)) \
  X(void, TF_OpDefinitionBuilderAddInput, (TF_OpDefinitionBuilder*, const char*)) \
  X(void, TF_OpDefinitionBuilderAddOutput, (TF_OpDefinitionBuilder*, const char*)) \
  X(void, TF_OpDefinitionBuilderAddAttr, (TF_OpDefinitionBuilder*, const char*)) \
  X(void, TF_OpDefinitionBuilderSetShapeInferenceFunction, \
    (TF_OpDefinitionBuilder*, void (*)(TF_ShapeInferenceContext*, TF_Status*))) \
  X(void, TF_ShapeInferenceContextSetUnknownShape, (TF_ShapeInferenceContext*, TF_Status*)) \
  X(void, TF_RegisterOpDefinition, (TF_OpDefinitionBuilder*, TF_Status*)) \
  X(TF_KernelBuilder*, TF_NewKernelBuilder, \
    (const char*, const char*, void* (*)(TF_OpKernelConstruction*), \
     void (*)(void*, TF_OpKernelContext*), void (*)(void*))) \
  X(void, TF_RegisterKernelBuilder, (const char*, TF_KernelBuilder*, TF_Status*)) \
  X(void, TF_GetInput, (TF_OpKernelContext*, int, TF_Tensor**, TF_Status*)) \
  X(int, TF_NumOutputs, (TF_OpKernelContext*)) \
  X(TF_DataType, TF_ExpectedOutputDataType, (TF_OpKernelContext*, int)) \
  X(TF_Tensor*, TF_AllocateOutput, \
    (TF_OpKernelContext*, int, TF_DataType, const int64_t*, int, size_t, TF_Status*)) \
  X(void, TF_SetOutput, (TF_OpKernelContext*, int, const TF_Tensor*, TF_Status*)) \
  X(void, TF_OpKernelContext_Failure, (TF_OpKernelContext*, TF_Status*))
// clang-format on

namespace tfra::tf {

#define TFRA_DECLARE(result, name, parameters) inline result(*name) parameters;
TFRA_TENSORFLOW_FUNCTIONS(TFRA_DECLARE)
#undef TFRA_DECLARE

constexpr unsigned kString = 7;
constexpr unsigned kOk = 0, kUnknown = 2, kInvalidArgument = 3, kNotFound = 5,
                   kPermissionDenied = 7, kResourceExhausted = 8, kFailedPrecondition = 9,
                   kDataLoss = 15;

// An element of a string tensor, in the form that owns a block from malloc.
struct LargeString {
  static constexpr size_t kTag = 1, kTagBits = 2;

  size_t tagged_size;
  size_t capacity;  // without the closing null
  char* bytes;
};

// Of an element in any form: small, large, at an offset, or a view.
inline std::string_view text_of(const LargeString& element) {
  const auto start = reinterpret_cast<const char*>(&element);
  const size_t tagged = element.tagged_size, bits = LargeString::kTagBits;
  switch (tagged & 3) {
    case 0:
      return {start + 1, (tagged & 0xFF) >> bits};
    case LargeString::kTag:
      return {element.bytes, tagged >> bits};
    case 2:
      return {start + (tagged >> 32), (tagged & 0xFFFFFFFF) >> bits};
    default:
      return {reinterpret_cast<const char*>(element.capacity), tagged >> bits};
  }
}

}  // namespace tfra::tf
