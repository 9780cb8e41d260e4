# The page comes from the program's tables of commands and flags, so writing it runs built code.
if not meson.can_run_host_binaries()
  message('verbatim.1 is left out, since this cross build has no exe_wrapper')
  subdir_done()
endif

page = configure_file(input: 'verbatim.1.in', output: 'page.in',
                      configuration: {'VERSION': meson.project_version(), 'COMMANDS': '@COMMANDS@'})
write_man = executable('write-man', 'man.c', objects: program.extract_objects(command_sources),
                       c_args: source_warnings, dependencies: [core_dep, app_libraries])
custom_target(input: page, output: 'verbatim.1', command: [write_man, '@INPUT@'], capture: true,
              install: true, install_dir: get_option('mandir') / 'man1')
