# Each file in models/ is a family, and has the name of its model_type.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/models models/*.cc)
list(TRANSFORM families REPLACE "(.+)[.]cc" "TANDEM_FAMILY(\\1)\n")
list(JOIN families "" families)
file(CONFIGURE OUTPUT families.inc CONTENT "${families}")

find_package(OpenSSL REQUIRED)
tandem_library(engine USES tandem_base tandem_kernels tandem_scheduler tandem_transport tandem_ep
               OpenSSL::Crypto PkgConfig::xxhash)
target_include_directories(tandem_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
