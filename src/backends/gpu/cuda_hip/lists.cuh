#pragma once

// Each file of kernels enters its own in the table.

#include "backends/gpu/kernels.h"

namespace onebit::gpu::ONEBIT_BUILD {

void list_picking(KernelTable& table);
void list_inputs(KernelTable& table);
void list_matvec(KernelTable& table);
void list_rounded_matvec(KernelTable& table);
void list_gemm(KernelTable& table);
void list_thin(KernelTable& table);
void list_experts(KernelTable& table);
void list_split_attention(KernelTable& table);
void list_tile_attention(KernelTable& table);
void list_wide_attention(KernelTable& table);
void list_byte_cache(KernelTable& table);
void list_recurrent(KernelTable& table);
void list_delta(KernelTable& table);

}  // namespace onebit::gpu::ONEBIT_BUILD
