#include "server/grammar/formats.h"

#include <fmt/core.h>

#include <map>

namespace tandem::server {

std::optional<std::vector<std::string>> PatternsOfFormat(std::string_view format) {
  const std::string leap =
      R"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)";
  const std::string date =
      R"((([1-9]\d{3}|0[1-9]\d\d)-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
      R"(|(0[13578]|1[02])-31)|()" +
      leap + ")-02-29)";
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,6}S))";
  const std::string label = "[a-z][a-z0-9]*(-[a-z0-9]+)*";
  const std::string host = label + R"((\.)" + label + ")*";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*)";
  const std::string uri =
      "https?://" + host + R"((:[1-9]\d{0,3})?(/)" + path + "(#" + path + ")?)?";
  const std::string hex = "[0-9a-f]";
  const auto uuid = [&](const std::string& version, const std::string& variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", hex, version,
                       variant);
  };
  std::string ipv6 = "(" + hex + "{1,4}:){7}" + hex + "{1,4}";
  for (int before = 0; before <= 6; ++before) {
    const auto groups = [&](int min, int max) {
      return fmt::format("{0}{{1,4}}(:{0}{{1,4}}){{{1},{2}}}", hex, min - 1, max - 1);
    };
    ipv6 +=
        fmt::format("|{}::({})?", before > 0 ? groups(before, before) : "", groups(1, 7 - before));
  }
  const std::map<std::string_view, std::string> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P(\d{1,4}W|(\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D)()" +
                       clock + ")?|" + clock + ")"},
      {"email", R"(\w+([.+-]\w+)*@)" + host + R"(\.[a-z]{2,})"},
      {"hostname", host},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", ipv6},
      {"uri", uri},
      {"uri-reference", uri + R"(|/(\w)" + path + ")?"},
      {"uuid", uuid(hex, hex)},
      {"uuid4", uuid("4", "[89ab]")},
  };
  // These say how to show or use a string, and allow any.
  if (format == "password" || format == "binary" || format == "path")
    return std::vector<std::string>();
  const auto found = patterns.find(format);
  if (found == patterns.end()) return std::nullopt;
  std::vector<std::string> all = {"^(" + found->second + ")$"};
  // RFC 1035, 2.3.4, as is the limit below.
  if (format == "hostname") all.emplace_back(R"(^[^.]{0,63}(\.[^.]{0,63})*$)");
  return all;
}

std::optional<int> MaxLengthOfFormat(std::string_view format) {
  return format == "hostname" ? std::optional(253) : std::nullopt;
}

}  // namespace tandem::server
