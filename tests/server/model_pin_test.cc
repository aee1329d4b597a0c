#include "server/lifecycle/model_pin.h"

#include <gmock/gmock.h>

namespace tandem::server {
namespace {

cluster::Hello HelloWithModel(const std::string& weights, const std::string& revision = "") {
  cluster::Hello hello;
  hello.mutable_model()->set_config("c");
  hello.mutable_model()->set_tokenizer("t");
  hello.mutable_model()->set_weights(weights);
  hello.mutable_model()->set_revision(revision);
  hello.set_weights_fingerprint("sample");
  hello.set_kv_format("fp8");
  return hello;
}

std::string PinRefusal(ModelPin& pin, const cluster::Hello& hello) {
  return std::string(Message(pin.Admit(hello)));
}

TEST(ModelPin, ARefusedWorkerPinsNothing) {
  ModelPin pin({.config = "c", .tokenizer = "t", .weights = "new"});
  EXPECT_THAT(PinRefusal(pin, HelloWithModel("old")),
              testing::HasSubstr("weights is old, not new"));
  EXPECT_EQ(pin.fingerprint(), "");
  EXPECT_EQ(PinRefusal(pin, HelloWithModel("new")), "");
  EXPECT_THAT(pin.fingerprint(), testing::MatchesRegex("fp_[0-9a-f]{16}"));
}

TEST(ModelPin, WeightsTooLargeToHashAreComparedByTheirSamples) {
  ModelPin pin({.config = "c", .sampled_weights = "other"});
  cluster::Hello hello = HelloWithModel("w");
  EXPECT_THAT(PinRefusal(pin, hello), testing::HasSubstr("not those in the router's folder"));
  hello.set_weights_fingerprint("other-int8");
  EXPECT_EQ(PinRefusal(pin, hello), "");
}

TEST(ModelPin, RandomWeightsMayComeFirstButNeverMix) {
  ModelPin pin({.config = "c", .weights = "w"});
  EXPECT_EQ(PinRefusal(pin, HelloWithModel("random")), "");
  EXPECT_THAT(PinRefusal(pin, HelloWithModel("w")), testing::HasSubstr("is w, not random"));
}

TEST(ModelPin, AnotherCommitIsAdmittedOnceItsFilesAreKnownToBeTheSame) {
  ModelPin pin({.config = "c", .tokenizer = "t", .revision = "1"});
  EXPECT_THAT(PinRefusal(pin, HelloWithModel("w", "2")), testing::HasSubstr("--revision 1"));
  EXPECT_EQ(PinRefusal(pin, HelloWithModel("w", "1")), "");
  EXPECT_EQ(PinRefusal(pin, HelloWithModel("w", "2")), "");
  EXPECT_THAT(PinRefusal(pin, HelloWithModel("x", "3")), testing::HasSubstr("--revision 1"));
}

TEST(ModelPin, TheFingerprintFollowsTheContentAndNotWhereItCameFrom) {
  const auto fingerprint = [](const ModelIdentity& own, const cluster::Hello& hello) {
    ModelPin pin(own);
    EXPECT_EQ(pin.Admit(hello), absl::OkStatus());
    return pin.fingerprint();
  };
  const ModelIdentity own{.config = "c", .tokenizer = "t"};
  const std::string plain = fingerprint(own, HelloWithModel("w"));
  EXPECT_EQ(fingerprint({"c", "t", "w", "1"}, HelloWithModel("w", "1")), plain);
  EXPECT_NE(fingerprint(own, HelloWithModel("x")), plain);
  EXPECT_NE(fingerprint({.config = "c", .tokenizer = "t", .chat = "j"}, HelloWithModel("w")),
            plain);
  cluster::Hello rounded = HelloWithModel("w");
  rounded.set_weights_fingerprint("sample-int8");
  EXPECT_NE(fingerprint(own, rounded), plain);
}

}  // namespace
}  // namespace tandem::server
