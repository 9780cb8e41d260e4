check_tests += ['app/ab/statistics']
check_extras += {
  'app/ab/statistics': declare_dependency(
    sources: meson.project_source_root() / 'app/eval/statistics.c'),
}

# The program with one kernel that breaks the promise, for the detector to catch.
executable('verbatim-faulty', 'faulty_matmul.c', objects: program.extract_all_objects(recursive: false),
           link_args: '-Wl,--wrap=reference_matmul', dependencies: [core_dep, app_libraries])
