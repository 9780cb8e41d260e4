executable('mask_bench', 'mask_bench.c', dependencies: core_dep, build_by_default: false)
check_tests += 'engine/decode/grammar/constraint'
threaded_tests += 'engine/decode/grammar/constraint'
