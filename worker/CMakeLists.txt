find_package(OpenSSL REQUIRED)

tandem_library(worker USES tandem_proto tandem_engine tandem_scheduler tandem_transport
  tandem_access tandem_net PkgConfig::prometheus OpenSSL::Crypto xgrammar)
