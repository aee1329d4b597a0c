# Builds XGrammar's C++ library from the source that scripts/setup.sh unpacks. Its own CMakeLists.txt
# is not used: that insists on -O3, -flto and -Werror, which is slow and breaks on new compilers.
find_path(XGRAMMAR_SOURCE include/xgrammar/xgrammar.h NO_DEFAULT_PATH REQUIRED
          PATHS ${PROJECT_BINARY_DIR}/venv/src/xgrammar ${PROJECT_SOURCE_DIR}/build/venv/src/xgrammar)

block()
  set(cpp ${XGRAMMAR_SOURCE}/cpp)
  # The Python bindings, in cpp/tvm_ffi, are left out.
  file(GLOB all CONFIGURE_DEPENDS ${cpp}/*.cc ${cpp}/support/*.cc ${cpp}/converter_ext/*.cc)
  # Only what compiles a grammar or fills a mask is optimized. The rest must merely link.
  set(hot ${all})
  list(FILTER hot INCLUDE REGEX
       "/(earley_parser|fsm|grammar_(compiler|functor|matcher)|tokenizer_info)[.]cc$")
  set(cold ${all})
  list(REMOVE_ITEM cold ${hot})

  add_library(xgrammar_cold OBJECT ${cold})
  target_compile_options(xgrammar_cold PRIVATE -O0)
  set_target_properties(xgrammar_cold PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # One of its private names is another file's too.
  set_source_files_properties(${cpp}/json_schema_converter.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(xgrammar STATIC ${hot} $<TARGET_OBJECTS:xgrammar_cold>)
  target_link_libraries(xgrammar PUBLIC Threads::Threads)
  # XGrammar can neither count its work nor be interrupted. The linker therefore sends its calls of
  # these functions of its parser through worker/grammar/parser.cc, which does both.
  foreach(function C2ERKNS_7GrammarESt8optionalINS_11ParserStateEE 7AdvanceEhb 18AdvanceAtomicTokenEibi)
    target_link_options(xgrammar INTERFACE LINKER:--wrap=_ZN8xgrammar12EarleyParser${function})
  endforeach()

  foreach(target xgrammar xgrammar_cold)
    set_target_properties(${target} PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
    target_compile_options(${target} PRIVATE -w)
    target_include_directories(${target} SYSTEM PUBLIC ${XGRAMMAR_SOURCE}/include
      ${XGRAMMAR_SOURCE}/3rdparty/dlpack/include ${XGRAMMAR_SOURCE}/3rdparty/picojson)
  endforeach()
endblock()
