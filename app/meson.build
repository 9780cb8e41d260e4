app_sources = files(run_command('find', '.', '-name', '*.c', check: true).stdout().split())
app_libraries = [dependency('libevent', include_type: 'system'),
                 dependency('libevent_pthreads', include_type: 'system')]
