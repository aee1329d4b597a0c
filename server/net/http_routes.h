// What an HTTP server serves: requests, responses, and the table of routes between them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tandem::server {

struct HttpRequest {
  // HEAD arrives as GET.
  std::string method;
  // Without the query.
  std::string path;
  // The Authorization header. The server has checked that it allows this path.
  std::string authorization;
  std::string body;

  // Whose prefix cache the request's API key uses. It is empty if the server has no keys.
  std::string cache_owner;
  // The client's numeric address.
  std::string host;
  // Closes the connection, unless the response has ended. Any thread may call it, at any time.
  std::function<void()> hang_up;
};

// A whole response, or one part of a streamed one. Only the first part's status, headers and
// keep-alive count.
struct HttpPart {
  int status = 200;
  std::vector<std::pair<const char*, std::string>> headers;
  std::string body;
  bool last = true;
  // Bytes that mean nothing to the client, and last for ever. If there are any, the server writes
  // them each time that it has waited for the next part for its keep-alive interval.
  std::string_view keep_alive;
};

// Returns a response's next part, if there is one yet. The server calls it only when the part
// before has been written, and destroys it after the last part or when the client has gone.
using HttpResponse = std::function<std::optional<HttpPart>()>;

// A response that is complete already.
HttpResponse Immediate(HttpPart part);

// Handlers run on the server's threads, so they must not block. The table must not change once a
// server has it.
class HttpRoutes {
 public:
  // `wake` makes the server call the response again. Any thread may call it, at any time.
  using Handler = std::function<HttpResponse(HttpRequest request, std::function<void()> wake)>;
  // Writes the response to a request that reaches no handler.
  using ErrorWriter = HttpPart (*)(int status, std::string_view message);

  explicit HttpRoutes(ErrorWriter write_error) : write_error_(write_error) {}

  // A path has one method. A `path` that ends in a slash matches every path that begins with it.
  void Add(std::string method, std::string path, Handler handler);

  // Calls the request's handler, or else responds with 404 or 405.
  HttpResponse Handle(HttpRequest request, std::function<void()> wake) const;
  HttpPart Error(int status, std::string_view message) const {
    return write_error_(status, message);
  }

 private:
  struct Route {
    std::string method;
    std::string path;
    Handler handler;
  };

  ErrorWriter write_error_;
  std::vector<Route> routes_;
};

}  // namespace tandem::server
