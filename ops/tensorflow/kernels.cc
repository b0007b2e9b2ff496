// The ops, and their registration.
#include <dlfcn.h>

#include <algorithm>

#include "../core/permutation.h"
#include "../core/reader.h"
#include "../core/sparse.h"
#include "../core/store.h"
#include "context.h"
#include "image_kernels.h"
#include "shelf.h"

namespace tfra {
namespace {

// A kernel holds its reader, so that a graph that runs without its Python dataset keeps its maps.
class ReaderSlot {
 public:
  std::shared_ptr<Reader> get(Context& context) {
    const int64_t id = context.input(1).scalar();
    std::lock_guard lock(mutex_);
    if (!reader_ || id != id_) {
      const auto layout = context.input(2);
      reader_ = Reader::shared(id, layout.data, layout.size);
      id_ = id;
    }
    return reader_;
  }

 private:
  std::mutex mutex_;
  int64_t id_ = 0;
  std::shared_ptr<Reader> reader_;
};

double share(Context& context, int input) { return context.input(input).scalar() / 100.0; }

void read(ReaderSlot& slot, Context& context) {
  slot.get(context)->read(context.input(0), share(context, 3), context);
}

void read_ahead(ReaderSlot& slot, Context& context) {
  const auto indices = context.input(0);
  slot.get(context)->read_ahead(indices, share(context, 3), context.input(4).scalar());
  context.forward(indices);
}

void decode_ahead(ReaderSlot& slot, Context& context) {
  const auto indices = context.input(0);
  slot.get(context)->decode_ahead(indices);
  context.forward(indices);
}

void read_store(ReaderSlot&, Context& context) {
  open_stores.find(context.input(1).scalar())->read(context.input(0), share(context, 2), context);
}

void read_store_ahead(ReaderSlot&, Context& context) {
  const auto indices = context.input(0);
  open_stores.find(context.input(1).scalar())->read_ahead(indices, share(context, 2));
  context.forward(indices);
}

void fill_store_ahead(ReaderSlot&, Context& context) {
  const auto indices = context.input(0);
  open_stores.find(context.input(1).scalar())->fill_ahead(indices);
  context.forward(indices);
}

// The last output is 1 if the others hold the records, and else 0.
void try_store(ReaderSlot&, Context& context) {
  const auto store = open_stores.find(context.input(1).scalar());
  const int64_t found = store->read_if_present(context.input(0), context);
  copy_bytes(context.add_numbers(store->file.fields().size(), {}, 8), &found, 8);
}

void find_missing(ReaderSlot&, Context& context) {
  const auto found = open_stores.find(context.input(1).scalar())->missing(context.input(0));
  uint8_t* to = context.add_numbers(0, {static_cast<int64_t>(found.size())}, 8);
  copy_bytes(to, found.data(), found.size() * 8);
}

// Keeps the records that were missing, and gives all that were asked for.
void fill_store(ReaderSlot&, Context& context) {
  constexpr int kFirstTensor = 3;
  const auto store = open_stores.find(context.input(1).scalar());
  const Integers asked = context.input(0), missing = context.input(2);
  Records given{missing, {}};
  for (const Field& field : store->file.fields()) {
    const auto tensor = context.input(kFirstTensor + given.fields.size());
    given.fields.push_back(field.item_bytes ? Values{tensor.bytes(), {}, {}}
                                            : Values{{}, tensor.strings(), {}});
  }
  store->keep(given);
  if (!std::equal(asked.data, asked.data + asked.size, missing.data, missing.data + missing.size)) {
    return store->read_with(asked, given, context);
  }
  for (size_t slot = 0; slot < given.fields.size(); ++slot) {
    context.forward(context.input(kFirstTensor + slot), slot);
  }
}

void place(ReaderSlot&, Context& context) {
  const auto positions = context.input(0);
  uint8_t* places = context.add_numbers(0, {static_cast<int64_t>(positions.size)}, 8);
  permute(positions, context.input(1), context.input(2).scalar(), context.input(3),
          reinterpret_cast<int64_t*>(places));
}

void make_dense(ReaderSlot&, Context& context) {
  const auto lengths = context.input(1);
  const int64_t width = context.input(3).scalar();
  const NumberType type{static_cast<size_t>(context.input(4).scalar()),
                        context.input(5).scalar() != 0};
  const View title = context.input(6).bytes();
  uint8_t* dense = context.add_numbers(0, {static_cast<int64_t>(lengths.size), width}, type.bytes);
  densify({context.input(0).bytes(),
           lengths,
           context.input(2),
           static_cast<uint64_t>(width),
           {reinterpret_cast<const char*>(title.data), title.size},
           context.input(7)},
          type, dense);
}

template <auto kMethod>
void on_shelf(ReaderSlot&, Context& context) {
  (*open_shelves.find(context.input(1).scalar()).*kMethod)(context);
}

template <void (*kBody)(Context&)>
void stateless(ReaderSlot&, Context& context) {
  kBody(context);
}

template <void (*kBody)(ReaderSlot&, Context&)>
void define(const char* name, std::initializer_list<const char*> inputs, const char* output,
            const char* attribute = nullptr) {
  const Status status = new_status();
  const auto check = [&] {
    if (tf::TF_GetCode(status.get()) != tf::kOk) throw Unavailable(tf::TF_Message(status.get()));
  };
  TF_OpDefinitionBuilder* op = tf::TF_NewOpDefinitionBuilder(name);
  for (const char* input : inputs) tf::TF_OpDefinitionBuilderAddInput(op, input);
  tf::TF_OpDefinitionBuilderAddOutput(op, output);
  if (attribute) tf::TF_OpDefinitionBuilderAddAttr(op, attribute);
  tf::TF_OpDefinitionBuilderSetShapeInferenceFunction(op,
                                                      tf::TF_ShapeInferenceContextSetUnknownShape);
  tf::TF_RegisterOpDefinition(op, status.get());
  check();
  TF_KernelBuilder* kernel = tf::TF_NewKernelBuilder(
      name, "CPU", [](TF_OpKernelConstruction*) -> void* { return new ReaderSlot; },
      [](void* slot, TF_OpKernelContext* context) {
        Context::run(context, [&](Context& call) { kBody(*static_cast<ReaderSlot*>(slot), call); });
      },
      [](void* slot) { delete static_cast<ReaderSlot*>(slot); });
  tf::TF_RegisterKernelBuilder(name, kernel, status.get());
  check();
}

void find_tensorflow() {
  void* framework = dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD);
  if (!framework) throw Unavailable("TensorFlow's framework library is not loaded");
#define TFRA_LOOK_UP(result, name, parameters)                              \
  tf::name = reinterpret_cast<decltype(tf::name)>(dlsym(framework, #name)); \
  if (!tf::name) throw Unavailable("this TensorFlow lacks " #name);
  TFRA_TENSORFLOW_FUNCTIONS(TFRA_LOOK_UP)
#undef TFRA_LOOK_UP
}

// Runs as TensorFlow loads the library, which is when it looks out for new ops.
const std::string registration_error = []() -> std::string {
  try {
    find_tensorflow();
    const auto reader_inputs = {"indices: int64", "layout_id: int64", "layout: int64",
                                "cached_percent: int64"};
    define<read>("TfraRead", reader_inputs, "tensors: types", "types: list(type)");
    define<read_ahead>("TfraReadAhead",
                       {"indices: int64", "layout_id: int64", "layout: int64",
                        "cached_percent: int64", "always: int64"},
                       "same_indices: int64");
    define<decode_ahead>("TfraDecodeAhead", {"indices: int64", "layout_id: int64", "layout: int64"},
                         "same_indices: int64");
    const auto store_inputs = {"indices: int64", "store_id: int64", "cached_percent: int64"};
    define<read_store>("TfraReadStore", store_inputs, "tensors: types", "types: list(type)");
    define<read_store_ahead>("TfraReadStoreAhead", store_inputs, "same_indices: int64");
    const auto of_a_store = {"indices: int64", "store_id: int64"};
    define<fill_store_ahead>("TfraFillStoreAhead", of_a_store, "same_indices: int64");
    define<try_store>("TfraTryStore", of_a_store, "tensors: types", "types: list(type)");
    define<find_missing>("TfraFindMissing", of_a_store, "missing: int64");
    define<fill_store>("TfraFillStore",
                       {"indices: int64", "store_id: int64", "missing: int64", "given: types"},
                       "tensors: types", "types: list(type)");
    define<place>("TfraPermute",
                  {"positions: int64", "lengths: int64", "key: int64", "epochs: int64"},
                  "places: int64");
    define<make_dense>("TfraDensify",
                       {"values: T", "lengths: int64", "columns: int64", "width: int64",
                        "number_bytes: int64", "is_float: int64", "title: uint8", "numbers: int64"},
                       "dense: T", "T: realnumbertype");
    const auto of_a_shelf = {"slots: int64", "shelf_id: int64"};
    define<on_shelf<&Shelf::find_absent>>("TfraFindAbsent", of_a_shelf, "flags: int64");
    define<on_shelf<&Shelf::give>>("TfraGive", of_a_shelf, "tensors: types", "types: list(type)");
    define<on_shelf<&Shelf::keep>>("TfraKeep", {"slot: int64", "shelf_id: int64", "given: types"},
                                   "tensors: types", "types: list(type)");
    define<stateless<warp_images>>(
        "TfraWarp",
        {"images: float", "shape: int64", "transforms: float", "size: int64", "fill_value: float",
         "is_bilinear: int64", "fill_mode: int64"},
        "warped: float");
    define<stateless<resize_images>>("TfraResize",
                                     {"images: T", "shape: int64", "size: int64",
                                      "aligns_corners: int64", "has_half_pixel_centers: int64"},
                                     "resized: float", "T: {uint8, float}");
    define<stateless<flip_images>>(
        "TfraFlip",
        {"images: T", "shape: int64", "axis: int64", "flags: bool", "value_bytes: int64"},
        "flipped: T", "T: realnumbertype");
    define<stateless<read_files>>("TfraReadFiles", {"names: string"}, "contents: string");
    return "";
  } catch (const Unavailable& error) {
    return error.what();
  }
}();

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* tfra_registration_error() {
  return registration_error.c_str();
}

}  // namespace tfra
