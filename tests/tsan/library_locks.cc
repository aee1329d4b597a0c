// Debian's gRPC and Abseil are not instrumented, and Abseil's mutex is a futex, so ThreadSanitizer
// would not see how gRPC orders one callback after another. These definitions take the place of the
// libraries' own, tell it, and call them.
#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpcpp/support/server_callback.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

namespace {

// The library's function that has the name of the caller.
template <typename Function>
[[gnu::noinline]] Function* Original() {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

// While it lives, other threads may take the mutex.
class Unlocked {
 public:
  explicit Unlocked(absl::Mutex* mutex) : mutex_(mutex) { __tsan_release(mutex_); }
  ~Unlocked() { __tsan_acquire(mutex_); }

 private:
  absl::Mutex* mutex_;
};

// Stands for the start of any server, which precedes its calls.
char server_start;

}  // namespace

void absl::Mutex::Lock() {
  static auto* const kOriginal = Original<void(Mutex*)>();
  kOriginal(this);
  __tsan_acquire(this);
}

bool absl::Mutex::TryLock() {
  static auto* const kOriginal = Original<bool(Mutex*)>();
  const bool locked = kOriginal(this);
  if (locked) __tsan_acquire(this);
  return locked;
}

void absl::Mutex::Unlock() {
  static auto* const kOriginal = Original<void(Mutex*)>();
  __tsan_release(this);
  kOriginal(this);
}

void absl::CondVar::Wait(Mutex* mu) {
  static auto* const kOriginal = Original<void(CondVar*, Mutex*)>();
  const Unlocked unlocked(mu);
  kOriginal(this, mu);
}

bool absl::CondVar::WaitWithDeadline(Mutex* mu, Time deadline) {
  static auto* const kOriginal = Original<bool(CondVar*, Mutex*, Time)>();
  const Unlocked unlocked(mu);
  return kOriginal(this, mu, deadline);
}

bool absl::CondVar::WaitWithTimeout(Mutex* mu, Duration timeout) {
  static auto* const kOriginal = Original<bool(CondVar*, Mutex*, Duration)>();
  const Unlocked unlocked(mu);
  return kOriginal(this, mu, timeout);
}

// The library itself may release the last callback's reference.
void grpc::internal::ServerCallbackCall::ScheduleOnDone(bool inline_ondone) {
  static auto* const kOriginal = Original<void(ServerCallbackCall*, bool)>();
  __tsan_acquire(&callbacks_outstanding_);
  kOriginal(this, inline_ondone);
}

void grpc_server_start(grpc_server* server) {
  static auto* const kOriginal = Original<decltype(grpc_server_start)>();
  __tsan_release(&server_start);
  kOriginal(server);
}

// An operation ends after it began. gRPC hands it over in atomic queues.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const kOriginal = Original<decltype(grpc_call_start_batch)>();
  __tsan_release(tag);
  return kOriginal(call, ops, nops, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  static auto* const kOriginal = Original<decltype(grpc_completion_queue_next)>();
  const grpc_event event = kOriginal(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  __tsan_acquire(&server_start);
  return event;
}
