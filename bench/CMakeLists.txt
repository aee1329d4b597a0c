find_package(benchmark REQUIRED)

tandem_sources(sources timer/*.cc)
add_executable(step_timer ${sources})
target_link_libraries(step_timer PRIVATE tandem_worker absl::strings)

file(GLOB micro_benchmarks CONFIGURE_DEPENDS *_bench.cc)
foreach(source ${micro_benchmarks})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tandem_engine tandem_transport benchmark::benchmark_main)
endforeach()
target_link_libraries(routing_bench PRIVATE tandem_server)

add_executable(routing_replay routing_replay.cc)
target_link_libraries(routing_replay PRIVATE tandem_server tandem_engine tandem_tools)

tandem_sources(sources stand_in/*.cc)
add_executable(router_load ${sources})
target_link_libraries(router_load PRIVATE tandem_proto tandem_text)

add_executable(worker_load worker_load.cc)
target_link_libraries(worker_load PRIVATE tandem_prefill tandem_decode)

add_executable(encode_timer encode_timer.cc)
target_link_libraries(encode_timer PRIVATE tandem_text)

if(TANDEM_CUDA)
  tandem_sources(sources gpu/*.cc)
  add_executable(gpu_kernels ${sources})
  target_link_libraries(gpu_kernels PRIVATE tandem_kernels)
endif()
