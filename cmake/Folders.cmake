# How a source folder becomes a target. Each is a shared library linked with --no-undefined, so a
# folder that uses one it does not name fails to link, and registrations are never dropped.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
option(CMAKE_UNITY_BUILD "Compile each folder as one file, which is several times faster" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The few hot loops ask for -O3 themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The build tree has the installed tree's shape, so one relative path serves both.
set(OVERLAP_LIBDIR lib/overlap)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${OVERLAP_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/../${OVERLAP_LIBDIR}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# For folders that only glue and format, and are never timed. They compile in 0.6 of the time.
function(overlap_cold target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Og>)
endfunction()

# For those whose hot loops only dispatch to others. They compile in 0.75 of the time.
function(overlap_warm target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

function(overlap_target target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  # Designated initializers leave members to their defaults on purpose.
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND warnings -Wno-restrict) # false alarms inside std::string: GCC bug 105329
  endif()
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    list(APPEND warnings -Wno-psabi) # notes on how GCC 9 passed a pair
  endif()
  if(OVERLAP_WERROR)
    list(APPEND warnings -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
endfunction()

# overlap_folder(NAME [USES folders...] [PARTS subfolders...] [PUBLIC libraries...] [PRIVATE libraries...])
# Builds every .cpp file of the current folder and of its parts into overlap_NAME.
function(overlap_folder name)
  cmake_parse_arguments(arg "" "" "USES;PARTS;PUBLIC;PRIVATE" ${ARGN})
  list(TRANSFORM arg_PARTS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_PARTS})
  list(TRANSFORM arg_USES PREPEND overlap_)
  add_library(overlap_${name} SHARED ${sources})
  overlap_target(overlap_${name})
  target_link_libraries(overlap_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  target_link_options(overlap_${name} PRIVATE LINKER:--no-undefined)
  install(TARGETS overlap_${name} LIBRARY DESTINATION ${OVERLAP_LIBDIR})
endfunction()
