#include "engine/memory_check.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "engine/unit/layout.h"

namespace tandem::engine {
namespace {

constexpr double kMebibyte = 1 << 20;

std::string SizeText(double bytes) {
  return bytes < 1024 * kMebibyte ? fmt::format("{:.1f} MiB", bytes / kMebibyte)
                                  : fmt::format("{:.1f} GiB", bytes / kMebibyte / 1024);
}

double PageBytes(const ModelShape& model, const RankSettings& rank) {
  return model.KvBytes(rank.fp8_kv) * kPageTokens * (model.layers + (rank.mtp ? 1 : 0));
}

double KvCacheBytes(const ModelShape& model, const RankSettings& rank) {
  return rank.kv_memory ? static_cast<double>(*rank.kv_memory) : PageBytes(model, rank);
}

// Without --kv-memory, the least that serves is one page, and so a context of next to no length.
double BufferBytes(const MemoryPlan& plan, const RankSettings& rank) {
  return plan.buffers() - (rank.kv_memory ? 0 : plan.context_scratch);
}

// What stays free. It is negative if the rank does not fit.
double SpareBytes(const ModelShape& model, const RankSettings& rank, const DeviceRoom& room) {
  const MemoryPlan plan = PlanMemory(model, rank);
  const double own_experts = NeedsAllToAll(rank.unit, rank.ranks) ? plan.routed_experts : 0;
  const double usable = room.free - (rank.kv_memory ? 0 : room.kept_free);
  return usable + std::min(room.shared, plan.weights - own_experts) - plan.weights -
         BufferBytes(plan, rank) - KvCacheBytes(model, rank);
}

// Each of the results is enough by itself. Unless the size of the KV cache is given, they leave
// room for a context of `tokens`.
std::vector<std::string> FlagsThatFit(const ModelShape& model, const RankSettings& rank,
                                      int max_sequences, const DeviceRoom& room, int tokens) {
  const double least_kv = PageBytes(model, rank) * PagesFor(tokens);
  const auto fits = [&](const ModelShape& shape, const RankSettings& changed) {
    return SpareBytes(shape, changed, room) >=
           (changed.kv_memory ? 0 : least_kv - PageBytes(model, rank));
  };
  const auto fits_with = [&](auto change) {
    RankSettings changed = rank;
    change(changed);
    return fits(model, changed);
  };
  std::vector<std::string> flags;
  // Some buffers shrink with the KV cache, so each size is planned anew.
  for (uint64_t bytes = std::bit_floor(static_cast<uint64_t>(room.free));
       static_cast<double>(bytes) >= std::max(least_kv, kMebibyte); bytes /= 2) {
    if (!fits_with([&](RankSettings& r) { r.kv_memory = bytes; })) continue;
    flags.push_back(bytes >> 30 > 0 ? fmt::format("--kv-memory {}GiB", bytes >> 30)
                                    : fmt::format("--kv-memory {}MiB", bytes >> 20));
    break;
  }

  const bool prefill = rank.unit.by_node;
  const int given = prefill ? rank.max_step_tokens : max_sequences;
  const int tokens_each = std::max(1, rank.max_step_tokens / given);
  for (int value = static_cast<int>(std::bit_floor(given - 1U)); value >= 1; value /= 2) {
    if (!fits_with([&](RankSettings& r) { r.max_step_tokens = value * tokens_each; })) continue;
    flags.push_back(fmt::format("{} {}", prefill ? "--chunk-tokens" : "--max-batch", value));
    break;
  }

  for (int ranks = 2 * rank.ranks; ranks <= model.experts; ranks *= 2) {
    if (!fits_with([&](RankSettings& r) { r.ranks = ranks; })) continue;
    flags.push_back(fmt::format("--ranks {}{}", ranks, rank.on_gpu ? "" : " on more machines"));
    break;
  }

  ModelShape rounded = model;
  rounded.weight_bytes = 1;
  if (!rank.on_gpu && fits(rounded, rank)) flags.emplace_back("--weights int8");
  return flags;
}

}  // namespace

absl::Status CheckMemory(const ModelShape& model, const RankSettings& rank, int max_sequences,
                         const DeviceRoom& room) {
  if (SpareBytes(model, rank, room) >= 0) return absl::OkStatus();
  const MemoryPlan plan = PlanMemory(model, rank);
  const double buffers = BufferBytes(plan, rank);
  const double kv = KvCacheBytes(model, rank);
  constexpr int kUsefulContext = 32768;
  std::vector<std::string> flags =
      FlagsThatFit(model, rank, max_sequences, room, std::min(kUsefulContext, model.max_positions));
  if (flags.empty()) flags = FlagsThatFit(model, rank, max_sequences, room, 1);
  const std::string usable =
      rank.kv_memory || room.kept_free == 0
          ? ""
          : fmt::format(", of which {} are within nine tenths of its --device-share",
                        SizeText(room.free - room.kept_free));
  return ResourceExhausted(
      "not enough memory: a rank needs {} ({} of weights, {} of buffers for steps of {} tokens, "
      "and {} {}), and the {} has {} free{}; {}",
      SizeText(plan.weights + buffers + kv), SizeText(plan.weights), SizeText(buffers),
      rank.max_step_tokens, SizeText(kv), rank.kv_memory ? "of --kv-memory" : "for one page of KV",
      rank.on_gpu ? "GPU" : "machine", SizeText(room.free), usable,
      flags.empty() ? "no one flag makes it fit, but `tandem plan` sizes units for a given device"
                    : "it would fit with " + absl::StrJoin(flags, ", or with "));
}

}  // namespace tandem::engine
