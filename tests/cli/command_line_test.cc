#include "cli/flags/command_line.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "base/files.h"
#include "cli/up/child.h"
#include "cli/up/launch.h"

namespace tandem::cli {
namespace {

using testing::HasSubstr;

class CommandLine : public testing::Test {
 protected:
  void SetUp() override { ClearEnvironment(); }
  void TearDown() override {
    ClearEnvironment();
    std::filesystem::remove(config_path_);
  }

  static void ClearEnvironment() {
    for (const Flag& flag : AllFlags()) unsetenv(EnvironmentName(flag).c_str());
  }

  static absl::StatusOr<Invocation> Parse(const std::vector<std::string>& words) {
    std::vector<const char*> argv = {"tandem"};
    for (const std::string& word : words) argv.push_back(word.c_str());
    return ParseCommandLine(static_cast<int>(argv.size()), argv.data());
  }

  static Settings Read(const std::vector<std::string>& words) {
    return Parse(words).value().settings;
  }

  static std::string ErrorOf(const std::vector<std::string>& words) {
    return std::string(Message(Parse(words).status()));
  }

  // Returns the settings that a child of `up` reads from its command line.
  static Settings Received(const ProcessOptions& launch) {
    return Read({launch.arguments.begin() + 1, launch.arguments.end()});
  }

  std::string Config(std::string_view document) const {
    std::ofstream(config_path_, std::ios::binary) << document;
    return "--config=" + config_path_;
  }

 private:
  std::string config_path_ = fmt::format("{}tandem-{}.toml", testing::TempDir(), getpid());
};

TEST_F(CommandLine, FlagsReachTheWorker) {
  const worker::WorkerOptions worker =
      Read({"decode", "--router=a:1,b:2", "--threads", "3", "--isa=avx2", "--device=cpu",
            "--kv-dtype=fp8", "--kv-memory=1KiB", "--max-batch=5", "--chunk-tokens=7", "--mtp=2",
            "--link=tcp", "--link-address=c", "--metrics=d:4", "--random-weights"})
          .worker;
  EXPECT_THAT(worker.routers, testing::ElementsAre(Address{"a", 1}, Address{"b", 2}));
  EXPECT_EQ(worker.engine.threads, 3);
  EXPECT_EQ(worker.engine.isa, "avx2");
  EXPECT_EQ(worker.engine.device, "cpu");
  EXPECT_EQ(worker.engine.kv_dtype, "fp8");
  EXPECT_EQ(worker.engine.kv_memory, 1024);
  EXPECT_TRUE(worker.engine.random_weights);
  EXPECT_EQ(worker.max_batch, 5);
  EXPECT_EQ(worker.chunk_tokens, 7);
  EXPECT_EQ(worker.mtp, 2);
  EXPECT_EQ(worker.link.choice, "tcp");
  EXPECT_EQ(worker.link_address, (Address{"c", 0}));
  EXPECT_EQ(worker.metrics, (Address{"d", 4}));
}

TEST_F(CommandLine, AFlagBeatsTheEnvironmentWhichBeatsTheFile) {
  const std::string config = Config("threads = 1\nmax-batch = 1\nchunk_tokens = 1\nmtp = 1");
  setenv("TANDEM_THREADS", "2", 1);
  setenv("TANDEM_MAX_BATCH", "2", 1);
  setenv("TANDEM_CHUNK_TOKENS", "", 1);
  const Settings settings = Read({"up", config, "--threads=4", "--threads=3", "--mtp=auto"});
  EXPECT_EQ(settings.worker.engine.threads, 3);
  EXPECT_EQ(settings.worker.max_batch, 2);
  EXPECT_EQ(settings.worker.chunk_tokens, 1);
  EXPECT_EQ(settings.worker.mtp, std::nullopt);
}

TEST_F(CommandLine, EachTimeoutHasAName) {
  const Timeouts timeouts =
      Read({"status", "--timeouts=worker-heartbeat=1,rank-heartbeat=2, empty-pool = 3",
            "--timeouts=circuit-breaker=4,connect=0.25,kv-transfer=6,disk-read=0.001"})
          .timeouts;
  EXPECT_EQ(timeouts.worker_heartbeat.count(), 1000);
  EXPECT_EQ(timeouts.rank_heartbeat.count(), 2000);
  EXPECT_EQ(timeouts.empty_pool.count(), 3000);
  EXPECT_EQ(timeouts.circuit_breaker.count(), 4000);
  EXPECT_EQ(timeouts.connect.count(), 250);
  EXPECT_EQ(timeouts.kv_transfer.count(), 6000);
  EXPECT_EQ(timeouts.disk_read.count(), 1);
  EXPECT_EQ(timeouts.dns_refresh.count(), 5000);
}

TEST_F(CommandLine, TimeoutsReachEveryCommandThatWaits) {
  const Settings up = Read({"up", Config("timeouts = ['empty-pool=1.5', 'dns-refresh=7']")});
  EXPECT_EQ(Received(RouterLaunch(up, "folder")).router.timeouts.empty_pool.count(), 1500);
  const Settings rank = Received(RankLaunch(up, "folder", {true, 0}, 0, {"h", 5}, 0));
  EXPECT_EQ(rank.worker.timeouts.dns_refresh.count(), 7000);
  setenv("TANDEM_TIMEOUTS", "connect=3", 1);
  for (const char* command : {"up", "router", "prefill", "decode", "chat", "status", "bench"}) {
    EXPECT_EQ(Read({command}).timeouts.connect.count(), 3000) << command;
  }
}

TEST_F(CommandLine, ABadTimeoutIsRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {"connect=1,conect=1", "--timeouts: there is no timeout named 'conect'; the names are wor"},
      {"disk-read=0", "--timeouts: disk-read: '0' is not a number from 0.001 to 86400"},
      {"connect=2s", "--timeouts: connect: '2s' is not a number"},
      {"connect=nan", "--timeouts: connect: 'nan' is not a number"},
      {"connect", "--timeouts: 'connect' is not NAME=SECONDS"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(ErrorOf({"router", "--timeouts", text}), HasSubstr(message));
  }
}

TEST_F(CommandLine, ASwitchCanBeTurnedOffAgain) {
  const std::string config = Config("random-weights = true");
  EXPECT_TRUE(Read({"up", config}).worker.engine.random_weights);
  EXPECT_FALSE(Read({"up", config, "--random-weights=false"}).worker.engine.random_weights);
}

TEST_F(CommandLine, OneFileServesEveryCommand) {
  const std::string config = Config("router = ['a:1', 'b:2']\nmax_queue = 9\ntemperature = 0.5");
  EXPECT_EQ(Read({"prefill", config}).worker.routers.size(), 2);
  EXPECT_EQ(Read({"up", config}).router.max_queue, 9);
  EXPECT_EQ(Read({"chat", config}).chat.temperature, 0.5);
}

TEST_F(CommandLine, AFileMeansTheSameHoweverItWasSaved) {
  for (const char* document : {"served-name = \"é\"\nmax-queue = 3\n",
                               "\xEF\xBB\xBFserved-name = 'é'\r\nmax-queue = 3\r\n",
                               "# note\n\n\tserved_name='é' # name\nmax_queue = \"3\""}) {
    const Settings settings = Read({"router", Config(document)});
    EXPECT_EQ(settings.router.served_name, "é") << document;
    EXPECT_EQ(settings.router.max_queue, 3) << document;
  }
}

TEST_F(CommandLine, AnErrorInAFileNamesItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"\nthreds = 2", ".toml:2: threds: there is no such flag"},
      {"\n\nthreads = 2.5", ".toml:3: threads: '2.5' is not a whole number"},
      {"kv-memory = 512MiB", ".toml:1: not valid TOML"},
      {"[decode]\nthreads = 2", ".toml:1: decode: tables are not used"},
      {"max-batch = 1\nmax_batch = 2", ".toml:2: max_batch: also set as max-batch"},
      {"model = 2024-01-01", ".toml:1: model: must be a string"},
      {"model = ''", ".toml:1: model: the value is empty"},
      {"config = 'other.toml'", ".toml:1: config: one file cannot include another"},
      {"api-key = 'two words'", ".toml:1: api-key: a secret must be visible ASCII"},
      {"cluster-token = [0x1f]", ".toml:1: cluster-token: must be text in quotes"},
  };
  for (const auto& [document, message] : cases) {
    EXPECT_THAT(ErrorOf({"up", Config(document)}), HasSubstr(message));
  }
}

TEST_F(CommandLine, TextStaysText) {
  for (const char* text : {"status", "-5 plus 3?", "[a,b]", "a=b", " $HOME \"x\"\n"}) {
    EXPECT_EQ(Read({"up", "--ask", text}).chat.question, text);
    EXPECT_EQ(Read({"chat", "--", text}).chat.question, text);
    const Settings up = Read({"up", "--served-name", text});
    EXPECT_EQ(Received(RouterLaunch(up, "folder")).router.served_name, text);
  }
  EXPECT_EQ(Read({"chat", "status", "--seed", "-1"}).chat.question, "status");
}

TEST_F(CommandLine, AClustersFileServesItsPlanToo) {
  const std::string config = Config(
      "model = 'm'\nthreads = 3\nlink = 'tcp'\ndecode-ranks = 16\nmax-batch = 5\nmtp = 'auto'\n"
      "overlap = 'off'\ntpot-target = 40\nprice-output = 7\ndevice-hour-price = 1.5\n"
      "hardware = 'H200'\nutilization = 0.5");
  EXPECT_EQ(Read({"up", config}).decode_ranks, 16);
  const Settings settings = Read({"plan", config});
  EXPECT_EQ(settings.model, "m");
  EXPECT_EQ(settings.router.prices.output, 7);
  EXPECT_EQ(settings.plan.device_hour_price, 1.5);
  EXPECT_EQ(settings.plan.assumptions.at("utilization"), 0.5);
  const planner::Goals& goals = settings.plan.goals;
  EXPECT_EQ(goals.decode_ranks, 16);
  EXPECT_EQ(goals.max_batch, 5);
  EXPECT_EQ(goals.draft_tokens, std::nullopt);
  EXPECT_EQ(goals.overlap, false);
  EXPECT_EQ(goals.tpot, 40);
}

TEST_F(CommandLine, WorkersRefuseThePlannersWeightFormats) {
  for (const char* command : {"up", "prefill", "decode"}) {
    EXPECT_THAT(ErrorOf({command, "--weights=bf16"}),
                HasSubstr("--weights: 'bf16' is only for `tandem plan`; a worker takes stored or"));
    EXPECT_THAT(ErrorOf({command, Config("weights = 'fp8'")}),
                HasSubstr(".toml:1: weights: 'fp8' is only for `tandem plan`"));
  }
  EXPECT_EQ(Read({"plan", Config("weights = 'fp8'")}).plan.weights, "fp8");
  const std::string shared = Config("weights = 'int8'");
  EXPECT_EQ(Read({"decode", shared}).worker.engine.weights, "int8");
  EXPECT_EQ(Read({"plan", shared, "--weights=bf16"}).plan.weights, "bf16");
}

TEST_F(CommandLine, ADiscountNeedsItsHours) {
  EXPECT_EQ(ErrorOf({"router", "--off-peak-discount=0.75"}),
            "--off-peak-discount needs --off-peak, the hours in which it holds");
  setenv("TANDEM_OFF_PEAK", "16:30-00:30", 1);
  const Settings up = Read({"up", "--off-peak-discount=0.75"});
  const scheduler::Prices prices = Received(RouterLaunch(up, "folder")).router.prices;
  EXPECT_EQ(prices.off_peak->minutes(), 8 * 60);
  EXPECT_EQ(prices.off_peak_discount, 0.75);
}

TEST_F(CommandLine, UpGivesEachChildItsOwnFlagsAndPorts) {
  const Settings up = Read({"up", "--model=a/b", "--prefill=2", "--threads=3", "--max-queue=4",
                            "--metrics=[::1]:9100", "--link-address=h:7000", "--random-weights"});
  const Settings router = Received(RouterLaunch(up, "folder"));
  EXPECT_EQ(router.model, "folder");
  EXPECT_EQ(router.router.served_name, "a/b");
  EXPECT_EQ(router.router.max_queue, 4);
  const Settings decode = Received(RankLaunch(up, "folder", {true, 1}, 0, {"0.0.0.0", 5}, 0));
  EXPECT_THAT(decode.worker.routers, testing::ElementsAre(Address{"127.0.0.1", 5}));
  EXPECT_EQ(decode.worker.metrics, (Address{"::1", 9103}));
  EXPECT_EQ(decode.worker.link_address, (Address{"h", 7001}));
  EXPECT_EQ(decode.worker.engine.threads, 3);
  EXPECT_TRUE(decode.worker.engine.random_weights);
}

TEST_F(CommandLine, UpSpreadsRanksOverTheGpus) {
  const Settings up = Read({"up", "--prefill-ranks=4", "--decode-ranks=2", "--trace=a/b.json"});
  const auto rank = [&](bool decode, int number) {
    return Received(RankLaunch(up, "folder", {decode, 0, {"h", 9}}, number, {"h", 5}, 4)).worker;
  };
  EXPECT_EQ(rank(false, 3).gpu, 3);
  EXPECT_EQ(rank(false, 3).engine.device_share, 1);
  EXPECT_EQ(rank(true, 1).gpu, 1);
  EXPECT_EQ(rank(true, 1).engine.device_share, 0.5);
  EXPECT_EQ(rank(true, 1).leader, (Address{"h", 9}));
  EXPECT_EQ(rank(true, 0).engine.unit.trace_file, "a/b-decode0.json");
}

TEST_F(CommandLine, AskingTakesFreePortsUnlessGiven) {
  const Settings router = Received(RouterLaunch(Read({"up", "--ask=Hi", "--http=h:1"}), "folder"));
  EXPECT_EQ(router.router.grpc.port, 0);
  EXPECT_EQ(router.router.http.port, 1);
}

TEST_F(CommandLine, BenchHasItsOwnMeaningForSharedNames) {
  const Settings settings = Read(
      {"bench", Config("model = 'm'\nseed = 3\nrate = [1, 2.5]\ndecode = 2\nttft-target = 9")});
  EXPECT_EQ(settings.bench.model, "m");
  EXPECT_EQ(settings.bench.seed, 3);
  EXPECT_EQ(settings.bench.targets.ttft, 9);
  EXPECT_THAT(settings.bench.load.rates, testing::ElementsAre(1, 2.5));
  EXPECT_EQ(Read({"router", Config("model = 'm'\nrate = 1")}).model, "m");
}

TEST_F(CommandLine, BenchRefusesFlagsThatWouldHaveNoEffect) {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{"bench", "--replay=t", "--rate=1"}, "--rate does not go with --replay"},
      {{"bench", "--time-scale=2"}, "--time-scale needs --replay"},
      {{"bench", "--arrival-spread=2"}, "needs --rate"},
      {{"bench", "--prefixes=2"}, "needs --shared-prefix"},
      {{"bench", "--devices=2"}, "needs --device-hour-price"},
      {{"bench", "--shared-prefix=513"}, "is more than --input-tokens"},
      {{"bench", "--url=http://a", "--server=a:1"}, "--server does not go with --url"},
      {{"bench", "--url=http://a", "--tls-ca=f"}, "--tls-ca needs a URL that begins with https"},
      {{"bench", "--rate=1,2", "--concurrency=1,2"}, "only one of"},
      {{"bench", "--replay=t", "--json-file=./t"}, "./t is given twice"},
      {{"bench", "--rate=1,nan"}, "--rate: 'nan'"},
      {{"bench", "--url=a:8000"}, "--url: not a URL"},
      {{"bench", "--url=http://me:secret@a"}, "--url: a user or password is not supported"},
      {{"bench", "--extra-body=[]"}, "must be a JSON object"},
  };
  for (const auto& [words, message] : cases) EXPECT_THAT(ErrorOf(words), HasSubstr(message));
}

TEST_F(CommandLine, TheManualNamesEveryFlag) {
  for (const Flag& flag : AllFlags()) {
    const char* page = "docs/running.md";
    if ((flag.scopes & (kBench | kLoad)) != 0) page = "docs/bench.md";
    if (flag.scopes == kRehearsal) page = "docs/rehearsal.md";
    if ((flag.scopes & (kPlan | kLayout | kAssumption)) != 0) page = "docs/planning.md";
    const std::string manual = ReadFile(page).value();
    EXPECT_THAT(manual, testing::ContainsRegex(fmt::format("`--{}[` ]", flag.name)));
  }
}

TEST(RestartDelay, DoublesWhileUptimesAreShortAndThenResets) {
  std::vector<int64_t> delays;
  absl::Duration delay;
  for (const int uptime_seconds : {1, 1, 1, 1, 1, 1, 1, 1, 60}) {
    delay = RestartDelay(delay, absl::Seconds(uptime_seconds));
    delays.push_back(ToInt64Milliseconds(delay));
  }
  EXPECT_THAT(delays, testing::ElementsAre(250, 500, 1000, 2000, 4000, 8000, 10000, 10000, 250));
}

}  // namespace
}  // namespace tandem::cli
