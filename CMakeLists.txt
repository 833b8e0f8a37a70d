cmake_minimum_required(VERSION 3.24)
project(ocgnn_scale LANGUAGES NONE)

if(NOT IS_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/ocgnn_scale/kernels")
  message(FATAL_ERROR "ocgnn_scale/kernels must be a link to ../kernels, but git checked it out as a text file. "
                      "Clone again with `git clone -c core.symlinks=true`.")
endif()

set(OCGNN_CUDA AUTO CACHE STRING "Build the CUDA library: ON, OFF, or AUTO for wherever nvcc works")
if(NOT OCGNN_CUDA)
  return()
endif()

if(OCGNN_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No nvcc was found, so the cuda back end is left out")
    return()
  endif()
  # Ask nvcc itself: enable_language already fails on one that does not know the architectures below.
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 LESS 12)
    message(STATUS "nvcc is older than 12, so the cuda back end is left out")
    return()
  endif()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # 90 includes PTX, which the drivers of later GPUs compile
endif()
enable_language(CUDA)

add_library(ocgnn_cuda MODULE kernels/csrc/aggregate_distance.cu)
target_compile_features(ocgnn_cuda PRIVATE cuda_std_17)
target_compile_options(ocgnn_cuda PRIVATE --resource-usage)  # registers and spills, in the build's log
install(TARGETS ocgnn_cuda LIBRARY DESTINATION ocgnn_scale/kernels)
