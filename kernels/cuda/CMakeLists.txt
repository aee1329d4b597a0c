if(NOT TANDEM_CUDA)
  target_sources(tandem_kernels PRIVATE absent.cc)
  return()
endif()

tandem_module(tandem_cuda_image device/module.cu)
tandem_nvcc(grouped_fp8.o libraries/grouped_fp8.cu -c ${sm90a} -isystem ${CUTLASS_INCLUDE} -Xcompiler=-fPIC)

# It and tandem_kernels need each other, and are one library in all but the build.
tandem_library(cuda GLOB host/*.cc libraries/*.cc USES tandem_kernels ${CUDART_STATIC} ${CMAKE_DL_LIBS})
target_sources(tandem_cuda PRIVATE $<TARGET_OBJECTS:tandem_cuda_image>
               ${CMAKE_CURRENT_BINARY_DIR}/grouped_fp8.o)
target_include_directories(tandem_cuda SYSTEM PUBLIC ${CUDA_INCLUDE})
# Tensor maps are passed by value, on which GCC remarks for its versions before 4.6.
target_compile_options(tandem_cuda PUBLIC -Wno-psabi)
# Where dlopen looks for cuBLASLt.
cmake_path(GET CUDART_STATIC PARENT_PATH cuda_libraries)
target_link_options(tandem_cuda INTERFACE LINKER:-rpath,${cuda_libraries})
target_link_libraries(tandem_kernels PUBLIC tandem_cuda)
