#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <grpcpp/security/server_credentials.h>
#include <spdlog/spdlog.h>

#include <span>

#include "access/grpc.h"
#include "access/rules.h"
#include "access/tls.h"

namespace tandem::access {
namespace {

std::string_view TextOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

std::string_view Property(const grpc_auth_context* context, const char* name) {
  grpc_auth_property_iterator all = grpc_auth_context_find_properties_by_name(context, name);
  const grpc_auth_property* first = grpc_auth_property_iterator_next(&all);
  return first == nullptr ? "" : std::string_view(first->value, first->value_length);
}

struct Authorizer {
  Credentials credentials;
  absl::Status (*authorize)(const Credentials&, const Caller&);
};

void ProcessHeaders(void* state, grpc_auth_context* context, const grpc_metadata* headers,
                    size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  Caller caller;
  int authorizations = 0;
  for (const grpc_metadata& header : std::span(headers, count)) {
    if (TextOf(header.key) == ":path") caller.path = TextOf(header.value);
    if (TextOf(header.key) == "authorization") {
      caller.authorization = TextOf(header.value);
      ++authorizations;
    }
  }
  caller.chain_pem = Property(context, GRPC_X509_PEM_CERT_PROPERTY_NAME);
  if (!caller.chain_pem.empty()) {
    caller.chain_pem += Property(context, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME);
  }
  const Authorizer& authorizer = *static_cast<const Authorizer*>(state);
  // With two, a service might take the cache owner from another one than was checked here.
  const absl::Status status =
      authorizations > 1 ? absl::UnauthenticatedError("send only one 'authorization' header")
                         : authorizer.authorize(authorizer.credentials, caller);
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
       std::string(Message(status)).c_str());
}

// gRPC's C++ layer accepts an auth metadata processor only with TLS. Its core accepts one on any
// port.
class AuthorizingCredentials final : public grpc::ServerCredentials {
 public:
  AuthorizingCredentials(Authorizer authorizer, bool ask_for_certificate)
      : authorizer_(std::move(authorizer)), ask_for_certificate_(ask_for_certificate) {}

  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {
    TANDEM_CHECK(!"the authorizer is the only check");
  }

 private:
  grpc_server_credentials* Transport() const {
    if (!authorizer_.credentials.serves_tls()) return grpc_insecure_server_credentials_create();
    const Tls& tls = *authorizer_.credentials.tls;
    grpc_ssl_pem_key_cert_pair pair{tls.key_pem().c_str(), tls.chain_pem().c_str()};
    // The authorizer verifies the certificate. Unlike the handshake, it can tell the caller what is
    // wrong.
    return grpc_ssl_server_credentials_create_ex(
        nullptr, &pair, 1,
        ask_for_certificate_ ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_BUT_DONT_VERIFY
                             : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
        nullptr);
  }

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    grpc_server_credentials* transport = Transport();
    grpc_server_credentials_set_auth_metadata_processor(
        transport,
        {ProcessHeaders, [](void* authorizer) { delete static_cast<Authorizer*>(authorizer); },
         new Authorizer(authorizer_)});
    const int port = grpc_server_add_http2_port(server, address.c_str(), transport);
    grpc_server_credentials_release(transport);
    return port;
  }

  const Authorizer authorizer_;
  const bool ask_for_certificate_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> GuardApi(const Credentials& credentials) {
  return std::make_shared<AuthorizingCredentials>(Authorizer{credentials, AuthorizeGrpc},
                                                  AdminNeedsCertificate(credentials));
}

std::shared_ptr<grpc::ServerCredentials> GuardCluster(const Credentials& credentials) {
  return std::make_shared<AuthorizingCredentials>(Authorizer{credentials, AuthorizeClusterPeer},
                                                  credentials.mutual_tls());
}

void AdoptGrpcLog() {
  gpr_set_log_function([](gpr_log_func_args* line) {
    const bool handshake = std::string_view(line->file).ends_with("ssl_transport_security.cc");
    spdlog::log(handshake ? spdlog::level::debug : spdlog::level::warn, "gRPC: {}", line->message);
  });
}

}  // namespace tandem::access
