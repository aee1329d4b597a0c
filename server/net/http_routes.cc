#include "server/net/http_routes.h"

#include <algorithm>

#include "server/json/json.h"

namespace tandem::server {

HttpResponse Immediate(HttpPart part) {
  return [part = std::move(part)]() mutable { return std::move(part); };
}

void HttpRoutes::Add(std::string method, std::string path, Handler handler) {
  routes_.push_back({std::move(method), std::move(path), std::move(handler)});
}

HttpResponse HttpRoutes::Handle(HttpRequest request, std::function<void()> wake) const {
  const auto route = std::ranges::find_if(routes_, [&](const Route& each) {
    return each.path.ends_with('/') ? request.path.starts_with(each.path)
                                    : request.path == each.path;
  });
  if (route == routes_.end()) {
    return Immediate(Error(404, fmt::format("there is no route {}", Quote(request.path))));
  }
  if (request.method == route->method) return route->handler(std::move(request), std::move(wake));
  const std::string allowed = route->method == "GET" ? "GET, HEAD" : route->method;
  HttpPart part = Error(405, fmt::format("{} takes {}, not {}", Shorten(request.path, 100), allowed,
                                         Shorten(request.method, 100)));
  part.headers.emplace_back("Allow", allowed);
  return Immediate(std::move(part));
}

}  // namespace tandem::server
