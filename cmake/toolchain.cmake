set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# A newer compiler's new warnings must not stop a user's build.
set(is_ci_compiler OFF)
if("${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" MATCHES "^GNU 12[.]")
  set(is_ci_compiler ON)
endif()
option(TANDEM_WERROR "Treat compiler warnings as errors" ${is_ci_compiler})
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${TANDEM_WERROR}>:-Werror>)
# GCC 12 reports overlaps and uninitialized reads inside std::string and the intrinsics headers
# that do not exist (its bugs 105329 and 105593).
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")

# GCC is about a tenth faster when it collects its garbage only beyond 1 GiB. The code is the same.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1048576>)

if(TANDEM_UNITY)
  # Most of a file's compile time goes into parsing library headers and compiling their templates.
  # A unity build does that once for each batch of files.
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)
  # GCC treats the files of a batch as headers, and warns of their anonymous namespaces.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

if(TANDEM_FUZZ)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -DNDEBUG -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
elseif(TANDEM_TSAN)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1 -DNDEBUG")
  # GCC warns of the fences in Asio, which ThreadSanitizer does not model.
  add_compile_options(-fsanitize=thread $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  # With this macro defined, protobuf's maps would have a different layout than in its library.
  add_compile_options(-U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
  add_link_options(-fsanitize=thread)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let two checkouts share one cache. In depend mode, a miss does not run the
  # preprocessor a second time.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 ${CCACHE})
endif()
