tandem_library(cli GLOB */*.cc
  USES tandem_server tandem_prefill tandem_decode tandem_planner tandem_loadgen tandem_tools
       tandem_transport tandem_engine tandem_proto tandem_base CLI11::CLI11)
target_compile_definitions(tandem_cli PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
# Nothing here is on a request's path, so it is built for a short compile time. -O0 would go too far:
# the linker takes this library's copy of each template that it shares with the others.
set_target_properties(tandem_cli PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
if(NOT TANDEM_TSAN)
  target_compile_options(tandem_cli PRIVATE $<$<CONFIG:Release>:-O1>)
endif()

add_executable(tandem main.cc)
target_link_libraries(tandem PRIVATE tandem_cli)
set_target_properties(tandem PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
