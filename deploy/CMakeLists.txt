include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# They find each other by their own directory.
install(TARGETS allstop allstop-head allstop-agent allstop-keeper allstop-helper)

set(pages "")
function(allstop_manual program section flag)
  set(template "${CMAKE_CURRENT_SOURCE_DIR}/man/${program}.${section}.in")
  set(page "${CMAKE_CURRENT_BINARY_DIR}/${program}.${section}")
  set(script "${PROJECT_SOURCE_DIR}/cmake/manual.cmake")
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "$<SEMICOLON>" emulator)
  add_custom_command(
    OUTPUT "${page}"
    COMMAND "${CMAKE_COMMAND}" "-Dprogram=$<TARGET_FILE:${program}>" "-Dflag=${flag}"
            "-Demulator=${emulator}"
            "-Dversion=${PROJECT_VERSION}" "-Dtemplate=${template}" "-Dpage=${page}" -P "${script}"
    DEPENDS ${program} "${template}" "${script}"
    VERBATIM)
  install(FILES "${page}" DESTINATION "${CMAKE_INSTALL_MANDIR}/man${section}")
  set(pages ${pages} "${page}" PARENT_SCOPE)
endfunction()
allstop_manual(allstop 1 --manual)
allstop_manual(allstop-agent 8 --help)
allstop_manual(allstop-head 8 --help)
add_custom_target(installable ALL DEPENDS ${pages})

install(FILES completion/allstop.bash RENAME allstop
        DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
install(FILES completion/allstop.zsh RENAME _allstop
        DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/site-functions")
install(FILES profile/zz-allstop.sh DESTINATION "${CMAKE_INSTALL_DATADIR}/allstop")
install(FILES prometheus/alerts.yml prometheus/dashboard.json
        DESTINATION "${CMAKE_INSTALL_DATADIR}/allstop/prometheus")
foreach(script IN ITEMS epilog health-check)
  install(PROGRAMS slurm/${script} RENAME slurm-${script}
          DESTINATION "${CMAKE_INSTALL_LIBEXECDIR}/allstop")
endforeach()
install(FILES ../README.md ../CHANGELOG.md DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY ../docs DESTINATION "${CMAKE_INSTALL_DOCDIR}")

# `cmake --install --prefix` can still change the prefix, so the units are filled in only then.
install(CODE "set(bindir [[${CMAKE_INSTALL_BINDIR}]])
              set(templates [[${CMAKE_CURRENT_SOURCE_DIR}/systemd]])"
        SCRIPT ../cmake/install_units.cmake)

set(proto_dir "${CMAKE_INSTALL_DATADIR}/allstop/proto")
set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/Allstop")
install(DIRECTORY ../proto/allstop/v1 DESTINATION "${proto_dir}/allstop")
configure_package_config_file(cmake/AllstopConfig.cmake.in AllstopConfig.cmake
                              INSTALL_DESTINATION "${package_dir}" PATH_VARS proto_dir
                              NO_SET_AND_CHECK_MACRO)
# The API only ever grows.
write_basic_package_version_file(AllstopConfigVersion.cmake COMPATIBILITY AnyNewerVersion
                                 ARCH_INDEPENDENT)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/AllstopConfig.cmake"
              "${CMAKE_CURRENT_BINARY_DIR}/AllstopConfigVersion.cmake"
        DESTINATION "${package_dir}")
