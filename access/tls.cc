#include "access/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "base/files.h"

namespace tandem::access {
namespace {

template <typename T>
absl::StatusOr<T> ReadPem(std::string_view flag, const std::filesystem::path& path,
                          absl::StatusOr<T> (*parse)(std::string_view)) {
  // An error names the path, which must then not be the key itself.
  if (path.native().find("-----") != std::string::npos) {
    return InvalidArgument("{} takes the path of a PEM file, not its text", flag);
  }
  const absl::StatusOr<std::string> text = ReadFile(path);
  RETURN_IF_ERROR(Annotate(text.status(), flag));
  absl::StatusOr<T> parsed = parse(*text);
  RETURN_IF_ERROR(Annotate(parsed.status(), fmt::format("{} {}", flag, path.string())));
  return parsed;
}

// Makes the verification of a chain require this host name or IP address.
bool ExpectName(X509_VERIFY_PARAM* parameters, const std::string& name) {
  X509_VERIFY_PARAM_set_hostflags(parameters, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  // A certificate spells a name without the root's dot.
  const size_t length = name.size() - (name.ends_with('.') ? 1 : 0);
  return X509_VERIFY_PARAM_set1_ip_asc(parameters, name.c_str()) == 1 ||
         (length > 0 && X509_VERIFY_PARAM_set1_host(parameters, name.c_str(), length) == 1);
}

// Makes the store if it is null.
void AddAuthorities(const std::vector<Certificate>& authorities,
                    std::shared_ptr<X509_STORE>& store) {
  if (store == nullptr) {
    store.reset(X509_STORE_new(), X509_STORE_free);
    // An intermediate authority may be trusted without its root.
    X509_STORE_set_flags(store.get(), X509_V_FLAG_PARTIAL_CHAIN);
  }
  for (const Certificate& authority : authorities) {
    TANDEM_CHECK(X509_STORE_add_cert(store.get(), authority.get()) == 1);
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Tls>> Tls::Load(const Options& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return InvalidArgument("--tls-cert and --tls-key need each other; they may name one file");
  }
  auto tls = std::make_shared<Tls>();
  if (!options.tls_cert.empty()) RETURN_IF_ERROR(tls->LoadIdentity(options));
  RETURN_IF_ERROR(tls->LoadAuthorities(options));
  return tls;
}

absl::Status Tls::LoadIdentity(const Options& options) {
  ASSIGN_OR_RETURN(const auto chain, ReadPem("--tls-cert", options.tls_cert, ParseCertificates));
  ASSIGN_OR_RETURN(const PrivateKey key, ReadPem("--tls-key", options.tls_key, ParsePrivateKey));
  const auto refuse = [&](std::string_view cause) {
    ERR_clear_error();
    return InvalidArgument("--tls-cert {}: {}", options.tls_cert.string(), cause);
  };
  own_ = chain.front();
  if (X509_check_private_key(own_.get(), key.get()) != 1) {
    return refuse(fmt::format("its first certificate does not belong to --tls-key {}",
                              options.tls_key.string()));
  }
  if (X509_cmp_current_time(X509_get0_notAfter(own_.get())) < 0) {
    return refuse("the certificate has expired");
  }
  context_.reset(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context_.get(), TLS1_2_VERSION);
  bool usable = SSL_CTX_use_certificate(context_.get(), own_.get()) == 1 &&
                SSL_CTX_use_PrivateKey(context_.get(), key.get()) == 1;
  for (const Certificate& certificate : chain) {
    chain_pem_ += ToPem(certificate);
    if (certificate == own_) continue;
    usable = usable && SSL_CTX_add1_chain_cert(context_.get(), certificate.get()) == 1;
  }
  if (!usable) return refuse("OpenSSL will not use it: " + TakeOpenSslError());
  key_pem_ = ToPem(key);
  return absl::OkStatus();
}

absl::Status Tls::LoadAuthorities(const Options& options) {
  if (!options.tls_ca.empty()) {
    ASSIGN_OR_RETURN(const auto trusted, ReadPem("--tls-ca", options.tls_ca, ParseCertificates));
    AddAuthorities(trusted, server_authorities_);
  }
  const std::filesystem::path& path = options.tls_cluster_ca;
  if (path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto admitted, ReadPem("--tls-cluster-ca", path, ParseCertificates));
  // A cluster has a few authorities, and any copy of a public bundle has over a hundred.
  constexpr size_t kMaxClusterAuthorities = 32;
  if (admitted.size() > kMaxClusterAuthorities) {
    return InvalidArgument(
        "--tls-cluster-ca {}: over {} certificates must be the system's authorities, so anyone "
        "with a public certificate could join; give them as --tls-ca, and only your own here",
        path.string(), kMaxClusterAuthorities);
  }
  AddAuthorities(admitted, server_authorities_);
  AddAuthorities(admitted, client_authorities_);
  return absl::OkStatus();
}

absl::Status Tls::Verify(std::string_view chain_pem,
                         const std::optional<std::string>& server_name) const {
  ASSIGN_OR_RETURN(const std::vector<Certificate> chain, ParseCertificates(chain_pem));
  if (own_ != nullptr && X509_cmp(own_.get(), chain.front().get()) == 0) return absl::OkStatus();
  X509_STORE* authorities = (server_name ? server_authorities_ : client_authorities_).get();
  const std::string_view flag = server_name ? "--tls-ca" : "--tls-cluster-ca";
  if (authorities == nullptr)
    return InvalidArgument("it is not --tls-cert, and there is no {}", flag);

  const std::shared_ptr<STACK_OF(X509)> others(sk_X509_new_null(),
                                               [](STACK_OF(X509) * all) { sk_X509_free(all); });
  for (const Certificate& certificate : chain) sk_X509_push(others.get(), certificate.get());
  const std::shared_ptr<X509_STORE_CTX> owner(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  X509_STORE_CTX* check = owner.get();
  const bool ready =
      X509_STORE_CTX_init(check, authorities, chain.front().get(), others.get()) == 1 &&
      X509_STORE_CTX_set_default(check, server_name ? "ssl_server" : "ssl_client") == 1 &&
      (!server_name || ExpectName(X509_STORE_CTX_get0_param(check), *server_name));
  if (!ready) return Internal("it cannot be checked: {}", TakeOpenSslError());
  // At least 112 bits in each key and signature.
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(check), 2);
  const bool trusted = X509_verify_cert(check) == 1;
  ERR_clear_error();
  if (trusted) return absl::OkStatus();
  switch (const int error = X509_STORE_CTX_get_error(check)) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return InvalidArgument("it does not name {}", *server_name);
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return InvalidArgument("no authority in {} has signed it", flag);
    case X509_V_ERR_INVALID_PURPOSE:
      return InvalidArgument("its key usage lacks {}", server_name ? "serverAuth" : "clientAuth");
    default:
      return InvalidArgument("{}", X509_verify_cert_error_string(error));
  }
}

}  // namespace tandem::access
