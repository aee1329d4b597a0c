find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
set(generated)
foreach(proto ${protos})
  string(REPLACE ".proto" "" stem ${CMAKE_CURRENT_BINARY_DIR}/${proto})
  set(outputs ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
  add_custom_command(OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out . --grpc_out .
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${proto}
    DEPENDS ${proto})
  list(APPEND generated ${outputs})
endforeach()
add_custom_target(tandem_proto_sources DEPENDS ${generated})

add_library(tandem_proto STATIC ${generated})
add_dependencies(tandem_proto tandem_proto_sources)
target_include_directories(tandem_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tandem_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_compile_options(tandem_proto PRIVATE -w)

# The gRPC stubs compile as one unity file. The message files cannot, since each one defines the same
# static names.
set_target_properties(tandem_proto PROPERTIES UNITY_BUILD ${TANDEM_UNITY})
list(FILTER generated EXCLUDE REGEX "[.]grpc[.]pb[.]cc$")
set_source_files_properties(${generated} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
