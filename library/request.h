/* A request's handle: its messages, kept from the service's threads until the host reads them. It
 * lets go of the service as the request ends, so the two may be closed in either order. */
#pragma once

#include "library/verbatim.h"
#include "service/service.h"

/* Submits a prepared request, and takes over the caller's hold on it. */
verbatim_request *request_start(service_request *prepared);
