#include "audit/anchor/party.h"

status party_post(const char *url, const char *content_type, span body,
                  const atomic_bool *cancelled, http_response *out, diag *err)
{
    http_request request = {.url = url,
                            .body = body,
                            .content_type = content_type,
                            .total_seconds = PARTY_PATIENCE_SECONDS,
                            .max_bytes = PARTY_MAX_REPLY_BYTES,
                            .stays = true,
                            .cancelled = cancelled};
    http_client *client = http_client_new();
    status s = http_send(client, &request, out, err);
    http_client_free(client);
    return s;
}
