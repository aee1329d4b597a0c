if(NOT TANDEM_CUDA)
  return()
endif()
find_package(Boost REQUIRED COMPONENTS context)

# It stands in for NVIDIA's driver wherever its folder is on LD_LIBRARY_PATH.
set(emulator_folder ${CMAKE_CURRENT_BINARY_DIR}/emulator)
tandem_sources(sources emulator/*.cc)
add_library(emulator SHARED ${sources} ${PROJECT_SOURCE_DIR}/kernels/numbers.cc)
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${emulator_folder})
target_include_directories(emulator PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(emulator SYSTEM PRIVATE ${CUDA_INCLUDE})
target_compile_definitions(emulator PRIVATE TANDEM_INSTRUCTIONS="tests/cuda/emulator/instructions.h")
target_compile_options(emulator PRIVATE -mavx2 -mfma -fno-strict-aliasing -fno-semantic-interposition)
set_source_files_properties(emulator/matrix_units.cc PROPERTIES COMPILE_OPTIONS -O3)
target_link_options(emulator PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/emulator/exports.map)
target_link_libraries(emulator PRIVATE Boost::context fmt::fmt)

tandem_module(tandem_probes_image probes/probes.cu)
add_executable(record_instructions probes/record.cc)
target_link_libraries(record_instructions PRIVATE tandem_kernels tandem_probes_image)

tandem_test(cuda GLOB *_test.cc USES tandem_engine_support tandem_ep tandem_probes_image)
set_tests_properties(cuda PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${emulator_folder})
