check_tests += 'text/jinja/chat_template'
threaded_tests += 'text/jinja/chat_template'

executable('jinja_render_driver', 'render_driver.c', dependencies: core_dep)
