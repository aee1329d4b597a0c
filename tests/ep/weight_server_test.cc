#include "transport/ep/weight_server.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <future>
#include <random>

namespace tandem::ep {
namespace {

using testing::HasSubstr;

// Pieces that are empty, tiny, and longer than a chunk.
struct SomeWeights {
  explicit SomeWeights(uint32_t seed) : bytes((5 << 19) + 7) {
    std::minstd_rand random(seed + 1);
    for (size_t at = 0; at < bytes.size(); at += 101) bytes[at] = static_cast<std::byte>(random());
  }
  WeightPieces pieces() {
    const std::span all(bytes);
    return {all.first(3), all.subspan(3, 0), all.subspan(3)};
  }

  std::vector<std::byte> bytes;
};

WeightCopier NewCopier(std::chrono::milliseconds timeout = std::chrono::hours(1)) {
  return WeightCopier::Open(nullptr, timeout).value();
}

class WeightServing : public testing::Test {
 protected:
  absl::Status Fetch(const transport::GateAddress& from, uint64_t key) {
    return NewCopier().Fetch(from, key, target.pieces(), {});
  }

  SomeWeights held[2] = {SomeWeights(1), SomeWeights(2)};
  SomeWeights target{3};
  std::unique_ptr<WeightServer> server =
      WeightServer::Listen("127.0.0.1", NewCopier(), [this](uint64_t key) {
        return key < 2 ? held[key].pieces() : WeightPieces();
      }).value();
};

TEST_F(WeightServing, SeveralCallersAtOnceEachGetWhatTheyAskedFor) {
  std::vector<std::jthread> callers(6);
  for (int caller = 0; caller < 6; ++caller) {
    callers[caller] = std::jthread([this, caller] {
      SomeWeights own(9);
      EXPECT_EQ(NewCopier().Fetch(server->address(), caller % 2, own.pieces(), {}),
                absl::OkStatus());
      EXPECT_TRUE(own.bytes == held[caller % 2].bytes);
    });
  }
}

TEST_F(WeightServing, AWrongKeySizeOrSecretWritesNothingAndTheServerGoesOn) {
  EXPECT_TRUE(absl::IsNotFound(Fetch(server->address(), 2)));
  EXPECT_EQ(Message(NewCopier().Fetch(server->address(), 0, {target.pieces()[0]}, {})),
            "its weights have 2621447 bytes, not 3");
  EXPECT_FALSE(Fetch({server->address().address, transport::NewSecret()}, 0).ok());
  EXPECT_TRUE(target.bytes == SomeWeights(3).bytes);
  EXPECT_EQ(Fetch(server->address(), 1), absl::OkStatus());
  EXPECT_TRUE(target.bytes == held[1].bytes);
}

// A server that admits one caller, and leaves the answer to the test.
struct ScriptedServer {
  ScriptedServer() {
    transport::Descriptor listener = transport::ListenTcp({"127.0.0.1", 0}).value();
    address = {transport::LocalAddress(listener)->ToString(), transport::NewSecret()};
    gate = transport::OpenGate(
        std::move(listener), address.secret, {},
        [this](transport::Descriptor socket, uint64_t) { caller.set_value(std::move(socket)); });
  }

  transport::GateAddress address;
  std::promise<transport::Descriptor> caller;
  std::unique_ptr<transport::Lobby> gate;
};

TEST(WeightCopier, NoticesAnAnswerThatIsDamagedOrCutOff) {
  for (const bool cut_off : {false, true}) {
    ScriptedServer server;
    const std::jthread answer([&] {
      transport::Stream stream(server.caller.get_future().get());
      // The size, the weights, and a checksum that is not theirs.
      uint64_t words[] = {8, 123, 456};
      stream
          .MoveAll(transport::Direction::kWrite,
                   std::as_writable_bytes(std::span(words)).first(cut_off ? 12 : 24), std::nullopt)
          .IgnoreError();
    });
    std::byte target[8];
    EXPECT_EQ(NewCopier().Fetch(server.address, 0, {target}, {}).code(),
              cut_off ? absl::StatusCode::kUnavailable : absl::StatusCode::kDataLoss);
  }
}

TEST(WeightCopier, LeavesASilentServerAtItsTimeoutOrWhenAskedToStop) {
  std::byte target[8];
  const ScriptedServer silent;
  const absl::Status late =
      NewCopier(std::chrono::milliseconds(50)).Fetch(silent.address, 0, {target}, {});
  EXPECT_THAT(std::string(Message(late)), HasSubstr("50 ms"));

  ScriptedServer server;
  transport::Descriptor kept_open;
  const std::jthread caller([&](const std::stop_token& stop) {
    EXPECT_FALSE(NewCopier().Fetch(server.address, 0, {target}, stop).ok());
  });
  kept_open = server.caller.get_future().get();
}

}  // namespace
}  // namespace tandem::ep
