#include "server/grammar/formats.h"

#include <fmt/core.h>

#include <map>
#include <set>

namespace tandem::server {
namespace {

// The format whose texts serve for `format`, because they are all valid in it.
std::string_view EverydayFormat(std::string_view format) {
  static const std::map<std::string_view, std::string_view> narrower = {
      {"byte", "base64"},     {"guid", "uuid"},
      {"idn-email", "email"}, {"idn-hostname", "hostname"},
      {"iri", "uri"},         {"iri-reference", "uri-reference"},
      {"url", "uri"}};
  return narrower.contains(format) ? narrower.at(format) : format;
}

}  // namespace

bool IsCheckedByValidators(std::string_view format) {
  // The first three are JSON Schema's. The others are pydantic's and zod's.
  static const std::set<std::string_view> checked = {"regex",
                                                     "relative-json-pointer",
                                                     "uri-template",
                                                     "color",
                                                     "fraction",
                                                     "ipv4interface",
                                                     "ipv4network",
                                                     "ipv6interface",
                                                     "ipv6network",
                                                     "ipvanyaddress",
                                                     "ipvanyinterface",
                                                     "ipvanynetwork",
                                                     "json-string",
                                                     "multi-host-uri",
                                                     "name-email",
                                                     "time-delta",
                                                     "zoneinfo",
                                                     "cidrv4",
                                                     "cidrv6",
                                                     "cuid",
                                                     "cuid2",
                                                     "e164",
                                                     "emoji",
                                                     "jwt",
                                                     "ksuid",
                                                     "nanoid",
                                                     "ulid",
                                                     "xid"};
  return checked.contains(format);
}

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
  const auto base64 = [](const std::string& digit) {
    return fmt::format("({0}{{4}})*({0}[AQgw]==|{0}{{2}}[AEIMQUYcgkosw048]=)?", digit);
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
      {"uuid1", uuid("1", "[89ab]")},
      {"uuid3", uuid("3", "[89ab]")},
      {"uuid4", uuid("4", "[89ab]")},
      {"uuid5", uuid("5", "[89ab]")},
      {"uuid6", uuid("6", "[89ab]")},
      {"uuid7", uuid("7", "[89ab]")},
      {"uuid8", uuid("8", "[89ab]")},
      {"base64", base64("[A-Za-z0-9+/]")},
      {"base64url", base64("[A-Za-z0-9_-]")},
      {"json-pointer", "(/([^~/]|~[01])*)*"},
  };
  format = EverydayFormat(format);
  const auto found = patterns.find(format);
  if (found == patterns.end()) return std::nullopt;
  std::vector<std::string> all = {"^(" + found->second + ")$"};
  // RFC 1035, 2.3.4, as is the limit below.
  if (format == "hostname") all.emplace_back(R"(^[^.]{0,63}(\.[^.]{0,63})*$)");
  return all;
}

std::optional<int> MaxLengthOfFormat(std::string_view format) {
  return EverydayFormat(format) == "hostname" ? std::optional(253) : std::nullopt;
}

}  // namespace tandem::server
