# A project of its own, because it needs clang and its own flags throughout. `run` builds it.
cmake_minimum_required(VERSION 3.25)
project(overlap_fuzz VERSION 0 LANGUAGES CXX)

get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
include(${PROJECT_SOURCE_DIR}/cmake/Folders.cmake)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Static, since clang links the sanitizers' run time into programs only.
function(overlap_folder name)
  cmake_parse_arguments(arg "" "" "USES;PARTS;PUBLIC;PRIVATE" ${ARGN})
  list(TRANSFORM arg_PARTS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_PARTS})
  list(TRANSFORM arg_USES PREPEND overlap_)
  add_library(overlap_${name} STATIC ${sources})
  overlap_target(overlap_${name})
  target_link_libraries(overlap_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} ${arg_PRIVATE})
endfunction()

add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=undefined)
add_link_options(-fsanitize=fuzzer,address,undefined)
foreach(folder support program collectives hangs traces results reports commands)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
endforeach()

add_executable(fuzz_dumps dumps.cpp)
target_link_libraries(fuzz_dumps PRIVATE overlap_hangs)

foreach(reader traces nsight results)
  add_executable(fuzz_${reader} ${reader}.cpp)
  # Whole, or the files that only register themselves would be dropped.
  target_link_libraries(fuzz_${reader} PRIVATE overlap_commands)
  set_target_properties(fuzz_${reader} PROPERTIES LINK_LIBRARY_OVERRIDE
                        "WHOLE_ARCHIVE,overlap_commands,overlap_collectives")
endforeach()
