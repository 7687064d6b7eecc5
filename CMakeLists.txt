# The compiled kernels: one plain shared library for each instruction set, loaded with ctypes.
# They link to neither Python nor torch, so one wheel serves every version of both.
cmake_minimum_required(VERSION 3.18)
project(threadbench LANGUAGES C)

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" IS_X86_64)
check_symbol_exists(__aarch64__ "" IS_AARCH64)

set(folder threadbench/kernels/_native)
file(GLOB sources CONFIGURE_DEPENDS ${folder}/c/*.c)
list(FILTER sources EXCLUDE REGEX "/cpu\\.c$")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The SLP vectoriser would move the micro-kernel's addresses into the registers that its sums need.
add_compile_options(-Wall -Wextra -ffp-contract=fast -fno-math-errno -fno-tree-slp-vectorize)

function(add_variant name)
  add_library(${name}_objects OBJECT ${sources})
  target_compile_options(${name}_objects PRIVATE ${ARGN})
  target_compile_definitions(${name}_objects PUBLIC VARIANT_${name})
  add_library(${name} MODULE ${folder}/c/cpu.c)
  target_link_libraries(${name} PRIVATE ${name}_objects)
  set_target_properties(${name} PROPERTIES PREFIX "lib" SUFFIX ".so")
  install(TARGETS ${name} DESTINATION ${folder})
endfunction()

if(IS_X86_64)
  add_variant(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  add_variant(avx2 -mavx2 -mfma -mf16c)
elseif(IS_AARCH64)
  add_variant(neon)
endif()

# What heap=keep preloads. It is a cache in front of glibc's malloc, so other systems go without.
check_symbol_exists(__GLIBC__ "features.h" HAS_GLIBC)
if(HAS_GLIBC)
  find_package(Threads REQUIRED)
  add_library(keep_heap MODULE threadbench/_settings/knobs/c/keep_heap.c)
  # Otherwise the compiler may turn the code that implements calloc into a call of calloc.
  target_compile_options(keep_heap PRIVATE -fno-builtin)
  target_link_libraries(keep_heap PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS keep_heap DESTINATION threadbench/_settings/knobs)
endif()
