support = static_library(
  'support',
  files(
    'support.c',
  ),
  c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  dependencies: [core_dep, check],
)
support_dep = declare_dependency(link_with: support, dependencies: [core_dep, check])
