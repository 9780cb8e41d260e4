/* A request's handle: its messages, kept from the pipeline's threads until the host reads them. It
 * lets go of the pipeline as the request ends, so the two may be closed in either order. */
#pragma once

#include "pipeline/run/pipeline.h"
#include "pipeline/verbatim.h"

/* Submits a prepared request, and takes over the caller's hold on it. */
verbatim_request *request_start(pipeline_request *prepared);
