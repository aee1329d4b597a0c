add_subdirectory(text)

find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
tandem_library(server GLOB *.cc api/*.cc grammar/*.cc json/*.cc lifecycle/*.cc
  USES tandem_access tandem_text tandem_scheduler tandem_proto ${GRPC_REFLECTION} Boost::headers
       PkgConfig::prometheus)
