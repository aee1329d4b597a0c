#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <random>

#include "server/net/body_budget.h"
#include "server/net/connection_table.h"
#include "server/net/http_reader.h"
#include "server/net/http_writer.h"

namespace tandem::server {
namespace {

using testing::ElementsAre;

TEST(BodyBudget, TheOldestAreEvictedOnceAndOnlyAsManyAsMust) {
  BodyBudget budget(100);
  std::vector<int> evicted;
  std::vector<BodyBudget::Id> ids(4);
  for (int i = 0; i < 4; ++i) ids[i] = budget.Begin([&, i] { evicted.push_back(i); });
  for (const BodyBudget::Id id : ids) budget.Resize(id, 25);
  EXPECT_THAT(evicted, ElementsAre());
  budget.End(ids[0]);
  budget.Resize(ids[3], 51);
  EXPECT_THAT(evicted, ElementsAre(1));
  budget.Resize(ids[1], 1000);
  budget.End(ids[1]);
  budget.Resize(ids[3], 75);
  EXPECT_THAT(evicted, ElementsAre(1));
}

struct SocketPair {
  SocketPair() { TANDEM_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0); }
  ~SocketPair() {
    for (const int end : ends) close(end);
  }

  bool shut_down() const {
    char byte = 0;
    return recv(ends[1], &byte, 1, MSG_DONTWAIT) == 0;
  }

  std::array<int, 2> ends{};
};

TEST(ConnectionTable, TheTimeoutSparesWhatIsInUseHoweverItsPeerIsSpelt) {
  ConnectionTable table(kApiDescriptorPercent, std::chrono::seconds(-1));
  const SocketPair idle, busy, watching;
  ASSERT_TRUE(table.Add(idle.ends[0], {"127.0.0.1", 1}));
  ASSERT_TRUE(table.Add(busy.ends[0], {"::ffff:127.0.0.1", 2}));
  ASSERT_TRUE(table.Add(watching.ends[0], {"fe80::1%lo", 1}));
  auto request = table.Hold({"127.0.0.1", 2}, ConnectionTable::Use::kRequest);
  const auto watch = table.Hold({"fe80::1%251", 1}, ConnectionTable::Use::kWatch);
  table.Sweep();
  EXPECT_TRUE(idle.shut_down());
  EXPECT_FALSE(busy.shut_down());
  request.reset();
  table.Sweep();
  EXPECT_TRUE(busy.shut_down());
  EXPECT_FALSE(watching.shut_down());
}

TEST(ConnectionTable, TheTimeoutEndsAConnectionOnlyIfAllOfItsRequestsAreStuckInAWrite) {
  ConnectionTable table(kApiDescriptorPercent, std::chrono::seconds(-1));
  const SocketPair shared;
  ASSERT_TRUE(table.Add(shared.ends[0], {"127.0.0.1", 1}));
  const auto first = table.Hold({"127.0.0.1", 1}, ConnectionTable::Use::kRequest);
  const auto second = table.Hold({"127.0.0.1", 1}, ConnectionTable::Use::kRequest);
  first->SetWriting(true);
  first->SetWriting(true);
  second->SetWriting(true);
  second->SetWriting(false);
  table.Sweep();
  EXPECT_FALSE(shared.shut_down());
  second->SetWriting(true);
  table.Sweep();
  EXPECT_TRUE(shared.shut_down());
}

TEST(ConnectionTable, LeavesAloneWhatHasTakenTheNumberOfAClosedConnection) {
  ConnectionTable table(kApiDescriptorPercent, std::chrono::seconds(-1));
  const SocketPair closed, other;
  ASSERT_TRUE(table.Add(closed.ends[0], {"127.0.0.1", 1}));
  ASSERT_EQ(dup2(other.ends[0], closed.ends[0]), closed.ends[0]);
  table.Sweep();
  EXPECT_FALSE(other.shut_down());
}

TEST(HttpReader, ReadsTheSameHoweverTheBytesAreCut) {
  const std::string stream =
      "POST /a?x=1 HTTP/1.1\r\nauthorization: Bearer k\r\nContent-Length: 5\r\n\r\nhello"
      "POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n"
      "0\r\nTrailer: t\r\n\r\n"
      "HEAD /c HTTP/1.0\r\n\r\n";
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::string> requests;
    std::optional<HttpReader> reader(std::in_place);
    std::string input;
    for (size_t at = 0; at < stream.size();) {
      const size_t count = 1 + random() % (1 + seed % 100);
      input += stream.substr(std::exchange(at, at + count), count);
      for (size_t left = 0; std::exchange(left, input.size()) != input.size();) {
        ASSERT_EQ(reader->Read(input).reason, "") << seed;
        if (!reader->done()) continue;
        const HttpReader::Header header = reader->header();
        requests.push_back(fmt::format("{} {} [{}] {}", header.request.method, header.request.path,
                                       header.request.authorization, reader->body()));
        reader.emplace();
      }
    }
    ASSERT_THAT(requests, ElementsAre("POST /a [Bearer k] hello", "POST /b [] abc", "GET /c [] "))
        << seed;
  }
}

// The framing is that of RFC 9112, sections 6 and 7.
TEST(HttpWriter, FramesTheBodyAsItsRequestAllows) {
  const auto stream = [](const HttpReader::Header& request) {
    HttpWriter writer;
    std::string bytes = writer.Write(request, {.headers = {{"A", "b"}}, .last = false});
    bytes += writer.Write(request, {.body = "0123456789", .last = false});
    return bytes + writer.Write(request, {.body = "x"});
  };
  const std::string chunked = "HTTP/1.1 200 OK\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n";
  EXPECT_EQ(stream({.http_1_1 = true, .keep_alive = true}),
            chunked + "a\r\n0123456789\r\n1\r\nx\r\n0\r\n\r\n");
  EXPECT_EQ(stream({.is_head = true, .http_1_1 = true, .keep_alive = true}), chunked);
  EXPECT_EQ(stream({}), "HTTP/1.1 200 OK\r\nA: b\r\nConnection: close\r\n\r\n0123456789x");
  EXPECT_EQ(
      HttpWriter().Write({.http_1_1 = true, .keep_alive = true}, {.status = 429, .body = "no"}),
      "HTTP/1.1 429 Too Many Requests\r\nContent-Length: 2\r\n\r\nno");
}

}  // namespace
}  // namespace tandem::server
