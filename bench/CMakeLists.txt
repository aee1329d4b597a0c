find_package(benchmark REQUIRED)

tandem_sources(sources timer/*.cc)
add_executable(step_timer ${sources})
target_link_libraries(step_timer PRIVATE tandem_worker absl::strings)

# micro_benchmark(name libraries...) builds <name>.cc with Google Benchmark.
function(micro_benchmark name)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN} benchmark::benchmark_main)
endfunction()
micro_benchmark(link_bench tandem_transport)
micro_benchmark(routing_bench tandem_server)

add_executable(placement_bench placement_bench.cc)
target_link_libraries(placement_bench PRIVATE tandem_scheduler)

add_executable(routing_replay routing_replay.cc)
target_link_libraries(routing_replay PRIVATE tandem_server tandem_engine tandem_tools)

add_executable(decode_replay decode_replay.cc)
target_link_libraries(decode_replay PRIVATE tandem_server tandem_tools)

tandem_sources(sources stand_in/*.cc)
add_executable(router_load ${sources})
target_link_libraries(router_load PRIVATE tandem_proto tandem_text)

add_executable(worker_load worker_load.cc)
target_link_libraries(worker_load PRIVATE tandem_prefill tandem_decode)

add_executable(sampling_timer sampling_timer.cc)
target_link_libraries(sampling_timer PRIVATE tandem_grammar tandem_worker)

add_executable(encode_timer encode_timer.cc)
target_link_libraries(encode_timer PRIVATE tandem_text)

if(TANDEM_CUDA)
  tandem_sources(sources gpu/*.cc)
  add_executable(gpu_kernels ${sources})
  target_link_libraries(gpu_kernels PRIVATE tandem_kernels)
endif()
