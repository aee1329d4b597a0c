#include <atomic>
#include <utility>

#include "proto/join_reactor.h"
#include "server/api/grpc/services.h"
#include "server/net/grpc_server.h"

namespace tandem::server {
namespace {

class JoinedWorker final : public cluster::JoinReactor, public WorkerStream {
 public:
  JoinedWorker(grpc::CallbackServerContext& context, Cluster& cluster)
      : context_(context), cluster_(cluster) {}

  void Send(cluster::RouterMessage message) override { Queue(std::move(message)); }
  void Close() override { context_.TryCancel(); }
  bool busy() const override { return busy_; }

 private:
  grpc::Status OnHello(const cluster::Hello& hello) override {
    const absl::StatusOr<WorkerKey> key = cluster_.Join(hello, *this);
    if (key.ok()) key_ = *key;
    return ToGrpc(key.status());
  }
  void OnMessage(const cluster::WorkerMessage& message) override {
    busy_ = true;
    cluster_.Receive(key_, message);
    busy_ = false;
  }
  void OnLeft() override { cluster_.Leave(key_); }

  grpc::CallbackServerContext& context_;
  Cluster& cluster_;
  WorkerKey key_{};
  std::atomic<bool> busy_ = false;
};

class WorkerService final : public cluster::WorkerService::CallbackService {
 public:
  explicit WorkerService(Cluster& cluster) : cluster_(cluster) {}

  cluster::JoinReactor* Join(grpc::CallbackServerContext* context) override {
    return (new JoinedWorker(*context, cluster_))->Begin();
  }

 private:
  Cluster& cluster_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(Cluster& cluster) {
  return std::make_unique<WorkerService>(cluster);
}

}  // namespace tandem::server
