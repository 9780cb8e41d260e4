check_tests += ['library/checks', 'library/library']
threaded_tests += ['library/checks', 'library/library']
host = declare_dependency(
  sources: files('host.c', '../service/ascii_model.c'), link_with: library,
  compile_args: '-DPROGRAM="@0@"'.format(program.full_path()))
check_extras += {'library/checks': host, 'library/library': host}

# tests/install builds it as a user would. This gives it the project's warnings, and its lint.
executable('answer', meson.project_source_root() / 'examples/answer.c', c_args: source_warnings,
           include_directories: '../../library', link_with: library)
