executable('driver', 'driver.c', dependencies: core_dep)
