#pragma once

// Each kernel file defines one of these functions, which enters its kernels in the KernelTable.

#include "backends/gpu/kernels.h"

namespace onebit::gpu::ONEBIT_BUILD {

void register_top_k(KernelTable& table);
void register_inputs(KernelTable& table);
void register_matvec(KernelTable& table);
void register_prequantized_matvec(KernelTable& table);
void register_gemm(KernelTable& table);
void register_skinny_matmul(KernelTable& table);
void register_experts(KernelTable& table);
void register_split_attention(KernelTable& table);
void register_tile_attention(KernelTable& table);
void register_wide_attention(KernelTable& table);
void register_wide_tile_attention(KernelTable& table);
void register_group_attention(KernelTable& table);
void register_recurrent(KernelTable& table);
void register_head_scan(KernelTable& table);
void register_delta(KernelTable& table);
void register_resident(KernelTable& table);

}  // namespace onebit::gpu::ONEBIT_BUILD
