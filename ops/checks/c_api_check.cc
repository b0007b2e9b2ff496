// Compares what ops/tensorflow/c_api.h declares with TensorFlow's own headers.
// tests/compat/test_c_api.py compiles and runs it.
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
#include "tensorflow/c/tf_tstring.h"

#define TFRA_USE_TENSORFLOW_HEADERS
#include "../tensorflow/c_api.h"

#define TFRA_COMPARE(result, name, parameters) \
  static_assert(std::is_same_v<decltype(&::name), decltype(tfra::tf::name)>, #name);
TFRA_TENSORFLOW_FUNCTIONS(TFRA_COMPARE)

static_assert(std::is_same_v<std::underlying_type_t<TF_DataType>, unsigned>);
static_assert(std::is_same_v<std::underlying_type_t<TF_Code>, unsigned>);
static_assert(tfra::tf::kString == TF_STRING);
static_assert(tfra::tf::kOk == TF_OK);
static_assert(tfra::tf::kInvalidArgument == TF_INVALID_ARGUMENT);
static_assert(tfra::tf::kResourceExhausted == TF_RESOURCE_EXHAUSTED);
static_assert(tfra::tf::kFailedPrecondition == TF_FAILED_PRECONDITION);
static_assert(tfra::tf::kUnknown == TF_UNKNOWN);
static_assert(tfra::tf::kNotFound == TF_NOT_FOUND);
static_assert(tfra::tf::kPermissionDenied == TF_PERMISSION_DENIED);
static_assert(tfra::tf::kDataLoss == TF_DATA_LOSS);

using tfra::tf::LargeString;
static_assert(sizeof(LargeString) == sizeof(TF_TString));

// TensorFlow's own code must be able to read, grow and free a string that we made.
int main() {
  char* bytes = strdup("abc");
  const LargeString ours{3 << LargeString::kTagBits | LargeString::kTag, 3, bytes};
  TF_TString theirs;
  std::memcpy(&theirs, &ours, sizeof theirs);
  bool same = TF_TString_GetType(&theirs) == TF_TSTR_LARGE && TF_TString_GetSize(&theirs) == 3 &&
              TF_TString_GetCapacity(&theirs) == 3 && TF_TString_GetDataPointer(&theirs) == bytes;
  TF_TString_AppendN(&theirs, "d", 1);
  same = same && std::strcmp(TF_TString_GetDataPointer(&theirs), "abcd") == 0;
  TF_TString_Dealloc(&theirs);
  return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
