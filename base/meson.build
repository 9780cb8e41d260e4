sources += files(
  'buf.c',
  'clock.c',
  'device/cgroup.c',
  'device/cpu.c',
  'device/cpu_device.c',
  'device/device.c',
  'device/group.c',
  'diag.c',
  'file.c',
  'hash.c',
  'json_field.c',
  'json_mend.c',
  'json_pointer.c',
  'json_read.c',
  'json_write.c',
  'mem.c',
  'note.c',
  'number.c',
  'pool.c',
  'quota.c',
  'terminal.c',
  'thread.c',
  'unicode/case.c',
  'unicode/grapheme.c',
  'unicode/normal.c',
  'unicode/properties.c',
  'utf8.c',
  'workers.c',
)
subdir('http')

core_args += '-DVERBATIM_VERSION="@0@"'.format(meson.project_version())
# A copy with no .git of its own must not take the commit of a repository around it.
sources += vcs_tag(input: 'version.c.in', output: 'version.c', fallback: 'unknown',
                   command: ['git', '-C', meson.project_source_root(), '--git-dir=.git', 'describe',
                             '--always', '--dirty', '--abbrev=40', '--exclude=*'])
