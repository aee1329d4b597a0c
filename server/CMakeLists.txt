add_subdirectory(text)

tandem_library(json GLOB json/*.cc USES tandem_text)
tandem_library(grammar GLOB grammar/*.cc USES tandem_json)
set_target_properties(tandem_grammar PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
tandem_library(net GLOB net/*.cc
  USES tandem_access tandem_json tandem_proto ${GRPC_REFLECTION} Boost::headers)
tandem_library(server GLOB *.cc api/*.cc api/*/*.cc frontend/*.cc lifecycle/*.cc
  USES tandem_net tandem_grammar tandem_scheduler PkgConfig::prometheus)

# Most of the compile time goes into the templates of a few libraries. So the unity batches follow
# those libraries, and each is compiled once. A later line overrides an earlier one.
set_target_properties(tandem_net tandem_server PROPERTIES UNITY_BUILD_MODE GROUP)
function(server_batch name)
  tandem_sources(sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
server_batch(beast net/*.cc)
server_batch(grpc *.cc lifecycle/*.cc net/grpc_*.cc net/proto_*.cc api/grpc/*.cc)
server_batch(json api/*.cc api/admin/*.cc api/openai/*.cc frontend/*.cc api/grpc/requests.cc
             api/grpc/struct_json.cc)
