real_size = files('real_size.c', '../../../app/eval/bench.c', '../../../app/eval/shapes.c',
                  '../../../app/eval/statistics.c')

if nvcc.found()
  executable('real_size', real_size, dependencies: core_dep, build_by_default: false)
  # Its own object comes first, so the core library's list of variants is never linked.
  executable('sweep', 'sweep.c',
             custom_target(input: cuda_matmul_source, output: 'sweep.o', depfile: 'sweep.o.d',
                           command: nvcc_command + '-DVERBATIM_SWEEP'),
             dependencies: core_dep, build_by_default: false)
endif

# The shim needs no CUDA toolkit, but a C++ compiler, and x86-64 with AVX2.
if host_machine.cpu_family() != 'x86_64' or not add_languages('cpp', native: false, required: false)
  subdir_done()
endif

# Linked ahead of the core library, this takes the place of its CUDA files, if it has any.
shim_includes = [include_directories('shim'), root]
shim = static_library(
  'shim',
  files(
    'shim/adapt_kernels.cpp',
    'shim/coded_kernels.cpp',
    'shim/delta_net_kernels.cpp',
    'shim/experts_kernels.cpp',
    'shim/gather_kernels.cpp',
    'shim/gpu_memory.cpp',
    'shim/kernels.cpp',
    'shim/matrices.cpp',
    'shim/memory.cpp',
    'shim/nccl.cpp',
    'shim/runtime.cpp',
    'shim/scheduler.cpp',
    'shim/streams.cpp',
    'shim/tensor_core.cpp',
    'widening_check.cpp',
  ),
  cuda_host_sources,
  fast_cuda_host_sources,
  files('../../../engine/forward/backend.c', '../../kernels_fast/shim_kernels.cpp'),
  include_directories: shim_includes,
  c_args: source_warnings + ['-DVERBATIM_CUDA', '-Ddlopen=shim_dlopen', '-Ddlsym=shim_dlsym',
                            '-Ddlerror=shim_dlerror'],
  cpp_args: ['-mavx2', '-mfma', '-ffp-contract=off', '-fno-strict-aliasing', '-fno-math-errno',
             '-fcf-protection=none'],
  override_options: ['cpp_std=c++17'],
)
shim_dep = declare_dependency(link_whole: shim, include_directories: shim_includes)

executable('verbatim-shim', objects: program.extract_all_objects(recursive: false),
           dependencies: [shim_dep, core_dep, app_libraries])
executable('sweep-shim', 'sweep.c', dependencies: [shim_dep, core_dep])
executable('real_size-shim', real_size, dependencies: [shim_dep, core_dep])
executable('invariance-shim', '../../engine/schedule/invariance_test.c',
           '../../engine/schedule/tiny.c', dependencies: [shim_dep, support_dep])

shim_table_dep = declare_dependency(
  link_with: static_library('shim_table', 'shim_table.c', trial_runs,
                            include_directories: shim_includes, dependencies: support_dep),
  dependencies: shim_dep,
)
foreach name : ['codes', 'device', 'examine', 'experts', 'group', 'kernels', 'matmul', 'waits']
  check_tests += 'kernels_invariant/cuda/' + name
  check_extras += {'kernels_invariant/cuda/' + name: shim_table_dep}
endforeach
check_tests += 'kernels_invariant/cuda/adapters'
check_extras += {'kernels_invariant/cuda/adapters': declare_dependency(
  sources: files('../../engine/schedule/tiny.c'), dependencies: shim_dep)}
check_tests += 'kernels_invariant/cuda/split'
check_extras += {'kernels_invariant/cuda/split': declare_dependency(
  sources: files('../../engine/schedule/split.c', '../../engine/schedule/tiny.c'),
  dependencies: shim_dep)}

foreach name : ['codes', 'examine', 'kernels', 'split', 'waits']
  full_tests += 'kernels_invariant/cuda/' + name
endforeach
