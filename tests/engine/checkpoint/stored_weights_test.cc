#include <random>

#include "engine/checkpoint/weights.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

using testing::ElementsAre;
using namespace std::string_literals;

constexpr const char* kSingle = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kShard = "model-00002-of-000002.safetensors";

std::string Safetensors(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

// 1 and -2 in each type, at odd offsets, and a scale of 0.5.
std::string SmallFile() {
  return Safetensors(R"({"__metadata__": {"format": "pt"},
    "flag": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]},
    "f32": {"dtype": "F32", "shape": [2], "data_offsets": [1, 9]},
    "f16": {"dtype": "F16", "shape": [2], "data_offsets": [9, 13]},
    "bf16": {"dtype": "BF16", "shape": [2], "data_offsets": [13, 17]},
    "fp8": {"dtype": "F8_E4M3", "shape": [2, 1], "data_offsets": [17, 19]},
    "fp8_scale_inv": {"dtype": "BF16", "shape": [1, 1], "data_offsets": [19, 21]},
    "empty": {"dtype": "F32", "shape": [0], "data_offsets": [21, 21]}})",
                     "\x01"
                     "\0\0\x80\x3F\0\0\0\xC0"
                     "\0\x3C\0\xC0"
                     "\x80\x3F\0\xC0"
                     "\x38\xC0"
                     "\0\x3F"s);
}

class SmallCheckpoint : public testing::Test {
 protected:
  SmallCheckpoint() { model_.Write(kSingle, SmallFile()); }

  absl::StatusOr<StoredMatrix> Fp8Matrix() const {
    ASSIGN_OR_RETURN(const auto weights, Weights::Open(model_.path()));
    return weights->Matrix("fp8", 2, 1);
  }

  ScratchModel model_;
};

TEST_F(SmallCheckpoint, ReadsEveryTypeUnaligned) {
  const auto weights = Weights::Open(model_.path()).value();
  for (const char* name : {"f32", "f16", "bf16"}) {
    EXPECT_THAT(weights->Vector(name, 2).value(), ElementsAre(1, -2)) << name;
  }
  EXPECT_TRUE(weights->Has("fp8"));
  EXPECT_FALSE(weights->Has("__metadata__"));
}

TEST_F(SmallCheckpoint, AMatrixKeepsItsValuesWhateverHappensToTheFile) {
  const auto weights = Weights::Open(model_.path()).value();
  const StoredMatrix matrix = weights->Matrix("fp8", 2, 1).value();
  ASSERT_TRUE(weights->Vector("f32", 2).ok());
  model_.Write(kSingle, "");
  EXPECT_EQ(matrix.view.At(0, 0), 0.5F);
  EXPECT_EQ(matrix.view.At(1, 0), -1.0F);
}

TEST_F(SmallCheckpoint, NamesTheTensorAtFault) {
  const auto weights = Weights::Open(model_.path()).value();
  EXPECT_THAT(weights->Vector("f64", 2), FailsWith("has no tensor f64"));
  EXPECT_THAT(weights->Vector("flag", 1), FailsWith(R"(model.safetensors has dtype "BOOL")"));
  EXPECT_THAT(weights->Matrix("fp8", 1, 2), FailsWith("[2, 1], but config.json implies [1, 2]"));
  EXPECT_THAT(weights->Matrix("f32", 1, 2), FailsWith("tensor f32 in"));
}

TEST_F(SmallCheckpoint, NamesTheDamage) {
  const std::vector<std::array<std::string, 3>> damages = {
      {"fp8_scale_inv", "fp8_scale_xyz", "has no tensor fp8_scale_inv"},
      {"[1, 1]", "[1   ]", "has shape [1], but config.json implies [1, 1]"},
      {"\xC0\0\x3F"s, "\xC0\xC0\x7F", "holds nan"},
      {"F8_E4M3", "F8_E5M2", "F8_E5M2"},
      {"[17, 19]", "[17, 20]", R"(tensor "fp8" in)"},
      {"[17, 19]", "[19, 17]", "ascending data_offsets"},
      {"[17, 19]", "[97, 99]", "is cut off"},
      {"[2, 1]", "[-2,1]", "needs a dtype, a shape"},
      {"{", "?", "not a safetensors file"},
  };
  for (const auto& [from, to, words] : damages) {
    model_.Write(kSingle, SmallFile());
    model_.Replace(kSingle, from, to);
    EXPECT_THAT(Fp8Matrix(), FailsWith(words));
  }
}

TEST_F(SmallCheckpoint, RefusesAShapeWhoseSizeWrapsAround) {
  model_.Write(kSingle, Safetensors(R"({"fp8": {"dtype": "F8_E4M3", "data_offsets": [0, 0],
                                                "shape": [4294967296, 4294967296]}})",
                                    ""));
  EXPECT_THAT(Fp8Matrix(), FailsWith("do not fit its shape"));
}

TEST_F(SmallCheckpoint, IsCutOffAtAnyLengthEvenAfterOpening) {
  const auto weights = Weights::Open(model_.path()).value();
  for (size_t length = 0; length < SmallFile().size(); ++length) {
    model_.Write(kSingle, SmallFile().substr(0, length));
    ASSERT_THAT(Weights::Open(model_.path()), FailsWith("model.safetensors is cut off"));
    ASSERT_THAT(weights->Matrix("fp8", 2, 1), FailsWith("model.safetensors is cut off"));
  }
}

TEST_F(SmallCheckpoint, AChangedByteGivesAMatrixOrAnErrorThatNamesThePlace) {
  std::mt19937 random(5);
  for (int round = 0; round < 1000; ++round) {
    std::string content = SmallFile();
    content[random() % content.size()] = "09-.e\"[]{} \0\xFF"[random() % 13];
    model_.Write(kSingle, content);
    const auto matrix = Fp8Matrix();
    if (matrix.ok()) {
      EXPECT_TRUE(std::isfinite(*static_cast<const float*>(matrix->view.scales)));
    } else {
      EXPECT_THAT(matrix, FailsWith(model_.path().string()));
    }
  }
}

TEST(StoredWeights, SaysWhatAFolderHasInsteadOfWeights) {
  const ScratchModel model;
  EXPECT_THAT(Weights::Open(model.path() / "absent"), FailsWith("No such file"));
  EXPECT_THAT(Weights::Open(model.path()), FailsWith("has neither model.safetensors nor"));
  model.Write("pytorch_model.bin", "");
  EXPECT_THAT(Weights::Open(model.path()), FailsWith("does not read pytorch_model.bin"));
  model.Write(kShard, "");
  EXPECT_THAT(Weights::Open(model.path()), FailsWith("need that index"));
  model.Write(kIndex, "{}");
  EXPECT_THAT(Weights::Open(model.path()), FailsWith("has no weight_map"));
  model.Write(kIndex, R"({"weight_map": {"a": "../b"}})");
  EXPECT_THAT(Weights::Open(model.path()), FailsWith("no file of its folder"));
  model.Write(kSingle, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
  EXPECT_THAT(Weights::Open(model.path()), FailsWith("git lfs pull"));
}

TEST(StoredWeights, NamesTheShardAtFault) {
  const ScratchModel model(kTinyV3);
  model.Write(kShard, SmallFile());
  EXPECT_THAT(Weights::Open(model.path()), FailsWith(kShard + " lacks tensor"s));
  std::filesystem::remove(model.path() / kShard);
  EXPECT_THAT(Weights::Open(model.path()), FailsWith(kShard + ": No such file"s));
}

TEST(StoredWeights, TheFingerprintFollowsTheTensorsAndNotTheirPlace) {
  const auto fingerprint = [](const auto& folder) {
    return Weights::Open(folder).value()->Fingerprint();
  };
  const ScratchModel model(kTinyV3);
  EXPECT_EQ(fingerprint(model.path()), fingerprint(kTinyV3));
  std::string shard = model.Read(kShard);
  std::fill(shard.end() - 20000, shard.end(), 0);
  model.Write(kShard, shard);
  EXPECT_NE(fingerprint(model.path()), fingerprint(kTinyV3));
}

}  // namespace
}  // namespace tandem::engine
