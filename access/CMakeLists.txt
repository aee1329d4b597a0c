find_package(OpenSSL 3 REQUIRED)

tandem_library(access USES tandem_base OpenSSL::SSL gRPC::grpc++)
