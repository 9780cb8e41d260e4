# The tests build these again, for the SIMT shim.
cuda_host_sources = files(
  '../../base/device/cuda_device.c',
  '../../base/device/cuda_gather.c',
  '../../base/device/cuda_graphs.c',
  '../../base/device/cuda_group.c',
  '../../base/device/cuda_shares.c',
  '../../base/device/cuda_stream.c',
  '../../base/device/cuda_times.c',
  '../../base/device/nccl_library.c',
  'check.c',
  'check_codes.c',
  'check_matmul.c',
  'check_steps.c',
  'check_values.c',
  'coded_choice.c',
  'experts.c',
  'experts_choice.c',
  'matmul_choice.c',
  'table.c',
)

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if not nvcc.found()
  subdir_done()
endif

# Meson's own CUDA support misses changes to headers, and links the shared runtime, without which
# the program would not start. So nvcc is called directly.
real_nvcc = run_command('realpath', nvcc.full_path(), check: true).stdout().strip()
toolkit = import('fs').parent(import('fs').parent(real_nvcc))
cuda_runtime = declare_dependency(
  compile_args: ['-isystem', toolkit / 'include'],
  dependencies: [
    cc.find_library('cudart_static', dirs: [toolkit / 'lib64', toolkit / 'lib']),
    cc.find_library('dl'),
    cc.find_library('rt'),
  ],
)

# Each architecture's PTX and assembler report stay beside the object, for tools/check-ptx.
nvcc_command = [files('compile'), nvcc, ','.join(get_option('gpu_archs')), '@INPUT@', '@OUTPUT@',
                '-I' + meson.project_source_root()]
if get_option('strict')
  nvcc_command += ['-Werror=all-warnings', '-Xcompiler=-Wall,-Werror']
endif

cuda_objects = {}
foreach name : ['adapt', 'attention', 'codes', 'delta_net', 'experts_groups', 'experts_matmul',
                'experts_portable', 'hash', 'logprobs', 'matmul', 'matmul_coded', 'portable',
                'route', 'rows', 'sample', 'gather']
  cuda_objects += {name: custom_target(input: name + '.cu', output: name + '.o',
                                       depfile: name + '.o.d', command: nvcc_command)}
  sources += cuda_objects[name]
endforeach
cuda_matmul_source = files('matmul.cu')
sources += cuda_host_sources
libraries += cuda_runtime
core_args += '-DVERBATIM_CUDA'
