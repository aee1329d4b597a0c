pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
tandem_library(transport GLOB *.cc kv/*.cc kv/rdma/*.cc
  USES tandem_base PkgConfig::ibverbs absl::strings)
add_subdirectory(ep)
