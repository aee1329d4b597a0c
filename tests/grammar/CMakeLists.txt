tandem_test(grammar GLOB *_test.cc USES tandem_grammar tandem_worker)

# The pytest files beside this one judge the probe's answers with other libraries.
add_executable(grammar_probe probe.cc)
target_link_libraries(grammar_probe PRIVATE tandem_grammar tandem_worker)
target_compile_options(grammar_probe PRIVATE -O1)
