check_tests += ['library/library']
threaded_tests += ['library/library']
check_extras += {
  'library/library': declare_dependency(
    sources: files('../service/ascii_model.c'), link_with: library,
    compile_args: '-DPROGRAM="@0@"'.format(program.full_path())),
}

# tests/install builds it as a user would. This gives it the project's warnings, and its lint.
executable('answer', meson.project_source_root() / 'examples/answer.c', c_args: source_warnings,
           include_directories: '../../library', link_with: library)
