#include "engine/layers/mla_weights.h"

namespace tandem::engine {

absl::StatusOr<std::vector<kernels::MlaHeadWeights>> LoadMlaHeads(WeightLoader& loader,
                                                                  const MlaConfig& config,
                                                                  const std::string& module) {
  const int nope_dim = config.qk_nope_head_dim;
  const int head_rows = nope_dim + config.v_head_dim;
  ASSIGN_OR_RETURN(const StoredMatrix stored,
                   loader.Read(module, config.num_heads * head_rows, config.kv_lora_rank));
  kernels::HostMatrix all = stored.view;

  // Heads that share blocks of scales cannot be cut apart. No published model has such heads.
  kernels::OwnedMatrix dequantized;
  if (!all.CanSliceAt(nope_dim) || !all.CanSliceAt(head_rows) || !CanTranspose(all.format)) {
    dequantized = Convert(all, kernels::WeightFormat::kBf16);
    all = dequantized.view();
  }

  std::vector<kernels::MlaHeadWeights> heads(config.num_heads);
  int first = 0;
  for (kernels::MlaHeadWeights& head : heads) {
    const kernels::HostMatrix w_uk = all.SliceRows(first, nope_dim);
    ASSIGN_OR_RETURN(head.w_uk, loader.Pack(w_uk));
    ASSIGN_OR_RETURN(head.w_uv, loader.Pack(all.SliceRows(first + nope_dim, config.v_head_dim)));
    ASSIGN_OR_RETURN(head.w_uk_t, loader.Pack(Transpose(w_uk).view()));
    first += head_rows;
  }
  return heads;
}

}  // namespace tandem::engine
