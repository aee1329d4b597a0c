// The forward pass is a coroutine, so that it reads straight down and can still pause wherever it
// has started an all-to-all. engine/micro_batch_schedule.h decides what runs in those pauses.
#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace tandem::engine {

// Within a Task, `co_await Yield()` pauses it, and `co_await other_task` runs that task to its end,
// pausing wherever that does. A task does nothing before its first Resume, so what it takes by
// reference must outlive it.
using Yield = std::suspend_always;

class [[nodiscard]] Task {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the language prescribes these names.
  struct promise_type {
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }

    // The task that this one is waiting for, if any.
    std::coroutine_handle<promise_type> child;
  };
  using Handle = std::coroutine_handle<promise_type>;

  bool await_ready() const { return false; }
  void await_suspend(Handle parent) const { parent.promise().child = handle_; }
  void await_resume() const {}
  // NOLINTEND(readability-identifier-naming)

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // Runs until the next pause and returns true, or until the end and returns false.
  bool Resume() { return Resume(handle_); }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  static bool Resume(Handle task) {
    Handle& child = task.promise().child;
    while (!task.done()) {
      if (child && Resume(child)) return true;
      child = {};
      task.resume();
      if (!child) break;
    }
    return !task.done();
  }

  Handle handle_;
};

}  // namespace tandem::engine
