#include "transport/gate.h"

#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <random>

#include "base/stopwatch.h"
#include "tests/transport/pool.h"
#include "tests/transport/strangers.h"
#include "transport/kv/stream.h"

namespace tandem::transport {
namespace {

// The sizes of the handshake's four messages. The caller sends the first and the third.
constexpr size_t kHandshakeBytes[] = {64, 48, 32, 1};

class Gate : public testing::Test {
 protected:
  void Open(std::chrono::milliseconds timeout = kLongTimeout) {
    Descriptor listener = ListenTcp({"127.0.0.1", 0}).value();
    address = LocalAddress(listener).value();
    lobby = OpenGate(std::move(listener), secret, {"the gate", /*capacity=*/4, timeout},
                     [this](Descriptor socket, uint64_t label) {
                       labels.push_back(label);
                       admitted.push_back(std::move(socket));
                     });
  }

  Descriptor Connect() const { return ConnectTcp(address).value(); }
  // Closes the gate, and returns the labels of those whom it admitted.
  std::vector<uint64_t> Close() {
    lobby.reset();
    return labels;
  }

  // Passes one real caller's handshake on, and calls `meddle` on each message before it goes.
  // Returns whether the caller was satisfied.
  bool Relay(const std::function<void(int, std::vector<std::byte>&)>& meddle) {
    int ends[2];
    TANDEM_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    Descriptor callers_end(ends[0]);
    const auto connect_once = [&]() -> absl::StatusOr<Descriptor> {
      if (!callers_end.valid()) return Unavailable("no second try");
      return std::move(callers_end);
    };
    auto caller = std::async(std::launch::async, [&] {
      return PassGate({connect_once, secret, /*label=*/7, kLongTimeout}).ok();
    });
    Stream sides[] = {Stream(Descriptor(ends[1])), Stream(Connect())};
    for (int i = 0; i < 4; ++i) {
      std::vector<std::byte> message(kHandshakeBytes[i]);
      if (!sides[i % 2].MoveAll(Direction::kRead, message, kLongTimeout).ok()) break;
      meddle(i, message);
      if (!sides[1 - i % 2].MoveAll(Direction::kWrite, message, kLongTimeout).ok()) break;
    }
    sides[0].Interrupt();
    return caller.get();
  }

  const std::string secret = NewSecret();
  Address address;
  std::vector<uint64_t> labels;
  std::vector<Descriptor> admitted;
  std::unique_ptr<Lobby> lobby;
};

TEST_F(Gate, AnyChangedByteOfAProofOrOfWhatItCoversFailsTheHandshake) {
  Open();
  std::mt19937 random(1);
  for (int changed = 0; changed < 3; ++changed) {
    for (size_t at = 0; at < kHandshakeBytes[changed]; ++at) {
      EXPECT_FALSE(Relay([&](int i, std::vector<std::byte>& message) {
        if (i == changed) message[at] ^= std::byte(1 << random() % 8);
        // Neither end answers a message that is wrong.
        EXPECT_LE(i, changed);
      }));
    }
  }
  EXPECT_TRUE(Relay([](int, auto&) {}));
  EXPECT_THAT(Close(), testing::ElementsAre(7));
}

TEST_F(Gate, ARecordingHoldsNoSecretAndConvincesNeitherEnd) {
  Open();
  std::vector<std::vector<std::byte>> recorded;
  ASSERT_TRUE(Relay([&](int, const auto& message) { recorded.push_back(message); }));
  for (const auto& message : recorded) {
    EXPECT_TRUE(std::ranges::search(message, std::as_bytes(std::span(secret)).first(8)).empty());
  }
  EXPECT_FALSE(Relay([&](int i, auto& message) { message = i == 1 ? recorded[1] : message; }));

  // The listener gets the recorded greeting, and then the recorded answer or its own proof back.
  for (const bool reflect : {false, true}) {
    Stream stream(Connect());
    std::vector<std::byte> challenge(kHandshakeBytes[1]);
    ASSERT_TRUE(stream.MoveAll(Direction::kWrite, recorded[0], kLongTimeout).ok());
    ASSERT_TRUE(stream.MoveAll(Direction::kRead, challenge, kLongTimeout).ok());
    const std::span answer = reflect ? std::span(challenge).last(32) : std::span(recorded[2]);
    ASSERT_TRUE(stream.MoveAll(Direction::kWrite, answer, kLongTimeout).ok());
    EXPECT_EQ(BytesUntilClosed(stream.socket()), 0);
  }
  EXPECT_THAT(Close(), testing::ElementsAre(7));
}

TEST_F(Gate, SilentConnectionsDisplaceTheOldestOfTheirKindAndNoCaller) {
  Open();
  std::vector<Descriptor> strangers(20);
  EXPECT_TRUE(Relay([&](int i, auto&) {
    if (i != 2) return;
    for (Descriptor& stranger : strangers) stranger = Connect();
    for (int old = 0; old < 16; ++old) EXPECT_EQ(BytesUntilClosed(strangers[old]), 0);
  }));
  std::byte byte{};
  for (int recent = 16; recent < 20; ++recent) {
    EXPECT_EQ(MoveBytes(strangers[recent], Direction::kRead, {&byte, 1}).value_or(1), 0);
  }
}

TEST_F(Gate, ACallerThatWasDisplacedBeforeItSpokeTriesAgain) {
  Open();
  int tries = 0;
  const auto connect = [&] {
    Descriptor socket = Connect();
    if (++tries > 1) return socket;
    std::vector<Descriptor> strangers(4);
    for (Descriptor& stranger : strangers) stranger = Connect();
    BytesUntilClosed(socket);
    return socket;
  };
  EXPECT_TRUE(PassGate({connect, secret, /*label=*/1, kLongTimeout}).ok());
  EXPECT_EQ(tries, 2);
}

TEST_F(Gate, ClosesAConnectionThatTakesTooLongThoughItKeepsSending) {
  Open(std::chrono::milliseconds(50));
  const Descriptor silent = Connect();
  const Descriptor slow = Connect();
  std::byte byte{};
  // It stops one byte short of a greeting, which the gate would refuse for its content.
  for (size_t i = 1; i < kHandshakeBytes[0]; ++i) {
    if (!MoveBytes(slow, Direction::kWrite, {&byte, 1}).ok()) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  EXPECT_EQ(BytesUntilClosed(silent), 0);
  EXPECT_EQ(BytesUntilClosed(slow), 0);
}

TEST(Lobby, EndsAHandedOverConnectionUnlessItWasAdmitted) {
  Descriptor listener = ListenTcp({"127.0.0.1", 0}).value();
  const Address address = LocalAddress(listener).value();
  std::vector<Descriptor> copies;
  Lobby lobby(std::move(listener), {"the lobby", /*capacity=*/1, kLongTimeout},
              [&](const Descriptor& socket) {
                copies.emplace_back(dup(socket.get()));
                std::byte byte{};
                MoveBytes(socket, Direction::kWrite, {&byte, 1}).IgnoreError();
                return Lobby::Progress::kHandedOver;
              });
  std::byte byte{};
  const auto call = [&] {
    auto stream = std::make_unique<Stream>(ConnectTcp(address).value());
    EXPECT_TRUE(stream->MoveAll(Direction::kWrite, {&byte, 1}, kLongTimeout).ok());
    EXPECT_TRUE(stream->MoveAll(Direction::kRead, {&byte, 1}, kLongTimeout).ok());
    return stream;
  };
  const auto member = call();
  EXPECT_TRUE(lobby.Admit(LocalAddress(member->socket()).value()));
  const auto stranger = call();
  const auto newcomer = call();
  EXPECT_EQ(BytesUntilClosed(stranger->socket()), 0);
  EXPECT_FALSE(lobby.Admit(LocalAddress(stranger->socket()).value()));
  EXPECT_TRUE(lobby.Admit(LocalAddress(member->socket()).value()));
  EXPECT_EQ(member->Move(Direction::kRead, {&byte, 1}).value_or(1), 0);
}

// Every timeout of the links and of the mesh is one of these waits.
TEST(WaitForSocket, DoesNotCountTheTimeThatItsProcessWasStopped) {
  constexpr std::chrono::milliseconds kTimeout{300};
  const Descriptor silent = ListenTcp({"127.0.0.1", 0}).value();
  // On a slow machine, the child may be done before it is stopped.
  for (int status = 0; !WIFSTOPPED(status);) {
    const Stopwatch stopwatch;
    const pid_t child = fork();
    if (child == 0) _exit(WaitForSocket(silent, Direction::kRead, kTimeout).ok() ? 0 : 1);
    std::this_thread::sleep_for(kTimeout / 6);
    kill(child, SIGSTOP);
    waitpid(child, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) continue;
    std::this_thread::sleep_for(kTimeout);
    kill(child, SIGCONT);
    int exit_status = 0;
    waitpid(child, &exit_status, 0);
    EXPECT_EQ(WEXITSTATUS(exit_status), 1);
    // The pause and the timeout add up, less the one tenth that the pause may use.
    EXPECT_GE(stopwatch.seconds(), 0.3 + 0.27);
  }
}

}  // namespace
}  // namespace tandem::transport
