pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(toml REQUIRED IMPORTED_TARGET tomlplusplus)

# What the planner, the load generator and the commands share.
tandem_library(tools GLOB common/*.cc
  USES tandem_access tandem_text tandem_proto tandem_base PkgConfig::toml)

tandem_library(planner GLOB planner/*.cc planner/simulation/*.cc
  USES tandem_tools tandem_server tandem_engine tandem_kernels tandem_scheduler)

tandem_library(loadgen GLOB loadgen/*.cc
  USES tandem_tools tandem_json tandem_transport tandem_scheduler PkgConfig::curl PkgConfig::xxhash)
target_compile_definitions(tandem_loadgen PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")

# One batch for each library, so that it compiles gRPC's and nlohmann's templates only once.
set_target_properties(tandem_tools tandem_planner tandem_loadgen PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
