/* Starting the threads that do our work. Inside another program, a new thread would have that
 * program's locale, which decides how numbers are read and what case a letter has. */
#pragma once

#include <pthread.h>

/* As pthread_create, but the thread runs in the C locale. */
int thread_start(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                 void *argument);
