/* This engine's server on a free loopback port, so that an arm can be timed as a URL arm is. */
#pragma once

#include "service/service.h"

typedef struct ab_loopback ab_loopback;

/* Borrows `p`. Stop *out even after a failure. */
status ab_loopback_start(service *p, ab_loopback **out, diag *err);
const char *ab_loopback_url(const ab_loopback *l);
void ab_loopback_stop(ab_loopback *l); /* accepts NULL */
