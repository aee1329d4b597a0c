find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
tandem_library(transport GLOB *.cc kv/*.cc kv/rdma/*.cc
  USES tandem_base PkgConfig::ibverbs absl::strings OpenSSL::Crypto)
add_subdirectory(ep)
