// Turns records that a table of offsets finds into tensors: TFRecords, lines and CSV rows.
#pragma once

#include "values.h"

namespace tfra {

// A row that tf.data would refuse too, with its file and line named.
struct BadRow : DamagedRecord {
  using DamagedRecord::DamagedRecord;
};

void write_frames(Batch& batch, Outputs& outputs);

}  // namespace tfra
