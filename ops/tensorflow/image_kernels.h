// The ops that stand in for TensorFlow's own. tfra/execute/kernels.py says when.
#pragma once

#include "context.h"

namespace tfra {

void warp_images(Context& context);
void resize_images(Context& context);
void flip_images(Context& context);
void read_files(Context& context);

}  // namespace tfra
