tandem_library(kernels GLOB *.cc check/*.cc cpu/*.cc host/*.cc reference/*.cc
               USES tandem_base absl::function_ref Threads::Threads)
# Contraction would let the compiler round one loop's body and its remainder differently.
target_compile_options(tandem_kernels PRIVATE -O3 -ffp-contract=off)
# Files with hot loops are compiled alone. In a batch, what is inlined into such a loop would depend
# on the other files of the batch.
set(hot cpu/attention.cc cpu/gemm.cc cpu/linear.cc cpu/mla.cc cpu/packed_input.cc cpu/packing.cc
     cpu/limits.cc cpu/split.cc host/dispatch.cc host/host_device.cc host/moe.cc host/store_kv.cc host/thread_pool.cc
     host_matrix.cc logit_edits.cc logit_row.cc noise.cc numbers.cc sampler.cc)
set_source_files_properties(${hot} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(cuda)

# The inner loops, once for each instruction set. They are always optimized: otherwise inline library
# functions would be left behind, compiled for a set that the processor may lack.
function(tandem_isa name)
  add_library(tandem_${name} OBJECT cpu/simd/${name}.cc)
  target_include_directories(tandem_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(tandem_${name} PRIVATE tandem_base)
  target_compile_options(tandem_${name} PRIVATE -O2 -ffp-contract=off -fno-math-errno ${ARGN})
  # GCC 12 warns about its own AVX-512 headers (GCC bug 105593).
  target_compile_options(tandem_${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>)
  # They synchronize with nothing, and under ThreadSanitizer a long prompt would take minutes.
  target_compile_options(tandem_${name} PRIVATE $<$<BOOL:${TANDEM_TSAN}>:-fno-sanitize=thread>)
  target_sources(tandem_kernels PRIVATE $<TARGET_OBJECTS:tandem_${name}>)
endfunction()

set(avx2 -mavx2 -mfma -mf16c)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
tandem_isa(avx2 ${avx2})
tandem_isa(avx2_vnni ${avx2} -mavxvnni)
tandem_isa(avx512 ${avx512})
tandem_isa(avx512_vnni ${avx512} -mavx512vnni)
tandem_isa(avx512_bf16 ${avx512} -mavx512vnni -mavx512bf16 -mavx512vbmi)
