# What `cmake --install` puts in place, and the Debian package that `cpack` makes of it.
include(GNUInstallDirs)

install(TARGETS tandem)
# The build's search path for NVIDIA's libraries leads into the checkout.
install(CODE "file(RPATH_REMOVE FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_BINDIR}/tandem\")")
install(PROGRAMS deploy/tandem-node TYPE BIN)
install(DIRECTORY proto/tandem/v1 DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tandem)
install(DIRECTORY deploy/systemd/ DESTINATION lib/systemd/system)
install(DIRECTORY deploy/helm/tandem/monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/tandem)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

# tandem_licence(name patterns...) installs the terms of code that is compiled into the binary, from
# the first pattern that matches a file.
function(tandem_licence name)
  foreach(pattern ${ARGN})
    file(GLOB found ${pattern})
    if(found)
      list(GET found 0 file)
      file(REAL_PATH ${file} file)
      install(FILES ${file} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences RENAME ${name})
      return()
    endif()
  endforeach()
  install(CODE "message(WARNING \"The licence of ${name} was not found; add it before you distribute this\")")
endfunction()

tandem_licence(cli11 /usr/share/doc/libcli11-dev/copyright)
tandem_licence(nlohmann-json /usr/share/doc/nlohmann-json3-dev/copyright)
tandem_licence(xgrammar ${XGRAMMAR_SOURCE}/LICENSE)
tandem_licence(xgrammar-notice ${XGRAMMAR_SOURCE}/NOTICE)
tandem_licence(dlpack ${XGRAMMAR_SOURCE}/3rdparty/dlpack/LICENSE)
block()
  # Its terms are its header's first comment.
  file(READ ${XGRAMMAR_SOURCE}/3rdparty/picojson/picojson.h header)
  string(FIND "${header}" "*/" end)
  string(SUBSTRING "${header}" 0 ${end} terms)
  file(WRITE ${PROJECT_BINARY_DIR}/picojson.txt "${terms}*/\n")
  tandem_licence(picojson ${PROJECT_BINARY_DIR}/picojson.txt)
endblock()
if(TANDEM_CUDA)
  tandem_licence(cutlass ${cuda_packages}/nvidia_cutlass-*/licenses/*)
  tandem_licence(nccl ${cuda_packages}/nvidia_nccl_*/licenses/*)
  tandem_licence(cuda-runtime ${cuda_packages}/nvidia_cuda_runtime-*/licenses/* ${cuda_root}/EULA.txt
                 ${cuda_root}/*/nvidia_cuda_runtime-*/licenses/*)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The tandem project" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "LLM inference server with separate prefill and decode pools")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION [[
It serves DeepSeek-V3-family, Llama and Qwen models over gRPC and OpenAI's
HTTP API. To download models by name, it needs Hugging Face's client:
pipx install huggingface_hub]])
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# libibverbs opens its drivers at run time.
set(CPACK_DEBIAN_PACKAGE_DEPENDS ibverbs-providers)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, pipx")
include(CPack)
