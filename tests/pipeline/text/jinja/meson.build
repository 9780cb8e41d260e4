executable('jinja_render_driver', 'render_driver.c', dependencies: core_dep)
