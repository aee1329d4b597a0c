find_package(OpenSSL REQUIRED)

tandem_library(worker USES tandem_proto tandem_engine tandem_scheduler tandem_transport
  tandem_access tandem_net PkgConfig::prometheus OpenSSL::Crypto xgrammar)
# This file reads XGrammar's private headers, and its parser's private members.
set_source_files_properties(grammar/parser.cc PROPERTIES
  COMPILE_OPTIONS "-fno-access-control;-isystem${XGRAMMAR_SOURCE}/cpp")
