#include "transport/gate.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <sys/socket.h>

#include <array>
#include <span>
#include <type_traits>
#include <utility>

namespace tandem::transport {
namespace {

using Nonce = std::array<unsigned char, 16>;
using Proof = std::array<unsigned char, 32>;

// The highest byte is the protocol's version.
constexpr uint64_t kGateMagic = 0x01'5447'6d64'6e74;
constexpr int kGateAttempts = 8;

struct Greeting {
  uint64_t magic = kGateMagic;
  uint64_t label = 0;
  Nonce nonce{};
  Proof proof{};
};

struct Challenge {
  Nonce nonce{};
  Proof proof{};
};

template <typename Message>
std::span<std::byte> BytesOf(Message& message) {
  static_assert(std::has_unique_object_representations_v<Message>);
  return std::as_writable_bytes(std::span(&message, 1));
}

template <typename Bytes>
Bytes RandomBytes(Bytes bytes) {
  TANDEM_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size()) == 1);
  return bytes;
}

enum class ProofStep : uint64_t { kGreeting = 1, kListener = 2, kCaller = 3 };

Proof Prove(const std::string& secret, ProofStep step, const Greeting& greeting,
            const Nonce& listener_nonce = {}) {
  struct {
    ProofStep step;
    uint64_t magic;
    uint64_t label;
    Nonce caller_nonce;
    Nonce listener_nonce;
  } text{step, greeting.magic, greeting.label, greeting.nonce, listener_nonce};
  Proof proof{};
  TANDEM_CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                    reinterpret_cast<const unsigned char*>(&text), BytesOf(text).size(),
                    proof.data(), nullptr) != nullptr);
  return proof;
}

// It takes the same time wherever the two differ.
bool SameProof(const Proof& a, const Proof& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

// The listener's side of one handshake, as a Lobby::Reader.
class GateReader {
 public:
  using Progress = Lobby::Progress;
  struct Shared {
    std::string secret;
    OnAdmitted on_admitted;
  };

  explicit GateReader(Shared shared) : shared_(std::make_shared<Shared>(std::move(shared))) {}

  Progress operator()(Descriptor& socket) {
    const std::span<std::byte> expected = greeted_ ? BytesOf(answer_) : BytesOf(greeting_);
    const auto moved = MoveBytes(socket, Direction::kRead, expected.subspan(received_));
    if (!moved.ok()) return Progress::kRefused;
    received_ += *moved;
    if (received_ < expected.size()) return greeted_ ? Progress::kBegun : Progress::kSilent;
    received_ = 0;
    return std::exchange(greeted_, true) ? OnAnswer(socket) : OnGreeting(socket);
  }

 private:
  // A new connection has room for these few bytes.
  static bool SendAtOnce(const Descriptor& socket, std::span<std::byte> bytes) {
    return MoveBytes(socket, Direction::kWrite, bytes).value_or(0) == bytes.size();
  }

  Progress OnGreeting(const Descriptor& socket) {
    if (greeting_.magic != kGateMagic ||
        !SameProof(greeting_.proof, Prove(shared_->secret, ProofStep::kGreeting, greeting_))) {
      return Progress::kRefused;
    }
    nonce_ = RandomBytes(Nonce{});
    Challenge challenge{nonce_, Prove(shared_->secret, ProofStep::kListener, greeting_, nonce_)};
    return SendAtOnce(socket, BytesOf(challenge)) ? Progress::kBegun : Progress::kRefused;
  }

  Progress OnAnswer(Descriptor& socket) {
    std::byte admitted{1};
    if (!SameProof(answer_, Prove(shared_->secret, ProofStep::kCaller, greeting_, nonce_)) ||
        !SendAtOnce(socket, {&admitted, 1})) {
      return Progress::kRefused;
    }
    shared_->on_admitted(std::move(socket), greeting_.label);
    return Progress::kProven;
  }

  std::shared_ptr<const Shared> shared_;
  bool greeted_ = false;
  // How much of the expected message has come.
  size_t received_ = 0;
  Greeting greeting_;
  Nonce nonce_{};
  Proof answer_{};
};

// The caller's side of one handshake. Returns false if the listener has hung up.
absl::StatusOr<bool> ShakeHands(const Descriptor& socket, const GateCall& call) {
  const std::stop_callback interrupt(call.stop, [&] { shutdown(socket.get(), SHUT_RDWR); });
  // Sends one message and reads the answer. Only a timeout is an error.
  const auto exchange = [&](std::span<std::byte> sent,
                            std::span<std::byte> answer) -> absl::StatusOr<bool> {
    if (MoveBytes(socket, Direction::kWrite, sent).value_or(0) != sent.size()) return false;
    while (!answer.empty()) {
      RETURN_IF_ERROR(WaitForSocket(socket, Direction::kRead, call.timeout));
      const absl::StatusOr<size_t> moved = MoveBytes(socket, Direction::kRead, answer);
      if (!moved.ok()) return false;
      answer = answer.subspan(*moved);
    }
    return true;
  };
  Greeting greeting{.label = call.label, .nonce = RandomBytes(Nonce{})};
  greeting.proof = Prove(call.secret, ProofStep::kGreeting, greeting);
  Challenge challenge;
  ASSIGN_OR_RETURN(const bool challenged, exchange(BytesOf(greeting), BytesOf(challenge)));
  if (!challenged) return false;
  if (!SameProof(challenge.proof,
                 Prove(call.secret, ProofStep::kListener, greeting, challenge.nonce))) {
    return Unavailable("the listener did not prove the secret");
  }
  Proof answer = Prove(call.secret, ProofStep::kCaller, greeting, challenge.nonce);
  std::byte admitted{};
  return exchange(BytesOf(answer), {&admitted, 1});
}

}  // namespace

std::string NewSecret() { return RandomBytes(std::string(32, '\0')); }

std::unique_ptr<Lobby> OpenGate(Descriptor listener, std::string secret, LobbyOptions options,
                                OnAdmitted on_admitted) {
  TANDEM_CHECK(!secret.empty());
  return std::make_unique<Lobby>(std::move(listener), std::move(options),
                                 GateReader({std::move(secret), std::move(on_admitted)}));
}

absl::StatusOr<Descriptor> PassGate(const GateCall& call) {
  for (int attempt = 0; attempt < kGateAttempts; ++attempt) {
    if (call.stop.stop_requested()) return Unavailable("the caller is closing");
    ASSIGN_OR_RETURN(Descriptor socket, call.connect());
    ASSIGN_OR_RETURN(const bool admitted, ShakeHands(socket, call));
    if (admitted) return socket;
  }
  return Unavailable(
      "the listener did not accept the secret, as when another process has taken its address");
}

}  // namespace tandem::transport
