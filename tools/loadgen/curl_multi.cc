#include "tools/loadgen/curl_multi.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>

#include "tools/loadgen/outcome.h"

namespace tandem::loadgen {

absl::StatusOr<std::unique_ptr<CurlMulti>> CurlMulti::Open() {
  // Each stream has a socket, and the usual soft limit is 1,024 files.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  transport::Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll.valid()) return Internal("cannot watch sockets: {}", ErrnoText(errno));
  CURLM* multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : nullptr;
  if (multi == nullptr) return Internal("cannot start libcurl");
  return std::unique_ptr<CurlMulti>(new CurlMulti(std::move(epoll), multi));
}

CurlMulti::CurlMulti(transport::Descriptor epoll, CURLM* multi)
    : epoll_(std::move(epoll)), multi_(multi) {
  curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, Watch);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
  curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, SetTimer);
  curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
  // By default libcurl closes idle connections as the load falls, and the next burst would pay for
  // new ones.
  curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, 1L << 20);
}

CurlMulti::~CurlMulti() { curl_multi_cleanup(multi_); }

void CurlMulti::Add(CURL* transfer) {
  TANDEM_CHECK(curl_multi_add_handle(multi_, transfer) == CURLM_OK);
}

void CurlMulti::Poll(double seconds, const Done& done) {
  double milliseconds = std::ceil(seconds * 1000);
  if (timer_) milliseconds = std::min(milliseconds, std::ceil((*timer_ - Now()) * 1000));
  std::array<epoll_event, 256> events;
  const int ready = epoll_wait(epoll_.get(), events.data(), events.size(),
                               static_cast<int>(std::max(milliseconds, 0.0)));
  int count = 0;
  for (int i = 0; i < ready; ++i) curl_multi_socket_action(multi_, events[i].data.fd, 0, &count);
  if (timer_ && *timer_ <= Now()) {
    timer_.reset();
    curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &count);
  }
  while (const CURLMsg* message = curl_multi_info_read(multi_, &count)) {
    // Removing the transfer frees the message.
    const CURLMsg ended = *message;
    curl_multi_remove_handle(multi_, ended.easy_handle);
    done(ended.easy_handle, ended.data.result);
  }
}

int CurlMulti::Watch(CURL*, curl_socket_t socket, int what, void* self, void*) {
  const int epoll = static_cast<CurlMulti*>(self)->epoll_.get();
  epoll_event event{.data = {.fd = socket}};
  if ((what & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
  if ((what & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
  if (what == CURL_POLL_REMOVE) {
    epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
  } else if (epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
    epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
  }
  return 0;
}

int CurlMulti::SetTimer(CURLM*, long milliseconds, void* self) {
  std::optional<double>& timer = static_cast<CurlMulti*>(self)->timer_;
  timer.reset();
  if (milliseconds >= 0) timer = Now() + milliseconds / 1000.0;
  return 0;
}

}  // namespace tandem::loadgen
