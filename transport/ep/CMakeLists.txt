if(NOT TANDEM_CUDA)
  tandem_library(ep GLOB *.cc cuda/absent.cc USES tandem_kernels tandem_transport)
  return()
endif()

tandem_library(ep GLOB *.cc cuda/*_all_to_all.cc USES tandem_kernels tandem_transport)
tandem_nvcc(nccl_kernels.o cuda/nccl_kernels.cu -c ${sm90a} -gencode=arch=compute_80,code=sm_80
            -gencode=arch=compute_80,code=compute_80 -isystem ${NCCL_INCLUDE} -Xcompiler=-fPIC)
target_sources(tandem_ep PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/nccl_kernels.o)
target_include_directories(tandem_ep SYSTEM PRIVATE ${NCCL_INCLUDE})
# Where dlopen looks for NCCL.
target_link_options(tandem_ep INTERFACE LINKER:-rpath,${NCCL_INCLUDE}/../lib)
