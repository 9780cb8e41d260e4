/* Counters, gauges and histograms in Prometheus's text format. One thread at a time may call. */
#pragma once

#include "base/buf.h"

/* Past this many series in one family, new ones are added up under the labels `overflow="true"`. */
enum { METRIC_MAX_SERIES = 8192, METRIC_MAX_BUCKETS = 24 };

typedef enum { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM } metric_kind;

typedef struct {
    const char *name;
    metric_kind kind;
    const char *labels[2]; /* unused ones NULL */
    const char *help;
    const double *bounds; /* a histogram's, rising, and then 0 */
} metric_family;

typedef struct registry registry;

/* Borrows the families. */
registry *registry_new(const metric_family *families, size_t n);
void registry_free(registry *r);

/* Where values go: to the series with this `model_name`, which is empty if that is NULL. */
typedef struct {
    registry *registry;
    const char *model_name;
} meter;

/* Adds to a counter or gauge, or observes into a histogram. `family` is an index; `first` and
 * `second` are the values of its labels, and are not read where it has none. */
void metric_add(meter to, size_t family, const char *first, const char *second, double value);

/* Forgets the family's series. */
void metric_clear(registry *r, size_t family);

void registry_write(const registry *r, buf *out);
