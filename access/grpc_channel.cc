#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/client_interceptor.h>

#include <utility>

#include "access/grpc.h"
#include "access/tls.h"

namespace tandem::access {
namespace {

namespace experimental = grpc::experimental;

constexpr std::string_view kUntrusted = "the server's certificate is not trusted: ";

// gRPC's own call credentials are sent only over TLS.
class BearerInterceptor final : public experimental::Interceptor,
                                public experimental::ClientInterceptorFactoryInterface {
 public:
  explicit BearerInterceptor(std::string secret) : secret_(std::move(secret)) {}

  experimental::Interceptor* CreateClientInterceptor(experimental::ClientRpcInfo*) override {
    return new BearerInterceptor(secret_);
  }

  void Intercept(experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            experimental::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace("authorization", "Bearer " + secret_);
    }
    batch->Proceed();
  }

 private:
  const std::string secret_;
};

class ServerVerifier final : public experimental::ExternalCertificateVerifier {
 public:
  explicit ServerVerifier(ClientCredentials credentials) : credentials_(std::move(credentials)) {}

  bool Verify(experimental::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> /*later*/, grpc::Status* outcome) override {
    const grpc::string_ref chain = request->peer_cert_full_chain();
    const absl::Status trust =
        credentials_.tls->Verify({chain.data(), chain.size()}, credentials_.server_name);
    *outcome = trust.ok() ? grpc::Status::OK
                          : grpc::Status(grpc::UNAUTHENTICATED,
                                         fmt::format("{}{};", kUntrusted, Message(trust)));
    return true;
  }

  void Cancel(experimental::TlsCustomVerificationCheckRequest*) override {}

 private:
  const ClientCredentials credentials_;
};

std::shared_ptr<grpc::ChannelCredentials> ChannelCredentials(const ClientCredentials& credentials) {
  if (credentials.tls == nullptr) return grpc::InsecureChannelCredentials();
  experimental::TlsChannelCredentialsOptions options;
  if (const Tls& tls = *credentials.tls; !tls.chain_pem().empty()) {
    options.set_certificate_provider(std::make_shared<experimental::StaticDataCertificateProvider>(
        std::vector<experimental::IdentityKeyCertPair>{{tls.key_pem(), tls.chain_pem()}}));
    options.watch_identity_key_cert_pairs();
  }
  // Tls::Verify takes the place of gRPC's checks of the chain and the name.
  options.set_certificate_verifier(
      experimental::ExternalCertificateVerifier::Create<ServerVerifier>(credentials));
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  return experimental::TlsCredentials(options);
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& target,
                                           const ClientCredentials& credentials,
                                           const grpc::ChannelArguments& arguments) {
  std::vector<std::unique_ptr<experimental::ClientInterceptorFactoryInterface>> interceptors;
  if (!credentials.secrets.empty()) {
    interceptors.push_back(std::make_unique<BearerInterceptor>(credentials.secrets.front()));
  }
  return experimental::CreateCustomChannelWithInterceptors(target, ChannelCredentials(credentials),
                                                           arguments, std::move(interceptors));
}

std::string ExplainHandshake(std::string_view error, bool tls) {
  const auto says = [&](std::string_view words) { return error.find(words) != error.npos; };
  if (says(kUntrusted)) {
    error.remove_prefix(error.find(kUntrusted));
    return std::string(error.substr(0, error.find(';')));
  }
  if (!says("failed to connect")) return "";
  if (!says("andshake") && !says("Socket closed") && !says("reset by peer")) return "";
  return tls ? "the TLS handshake failed, as it does if the server has no --tls-cert"
             : "the server hung up, as it does if it has --tls-cert; then give --tls-ca";
}

}  // namespace tandem::access
