/* The environment variables of huggingface_hub, read as it reads them. */
#pragma once

#include <stdbool.h>

/* The caller frees each of these two. */
char *hub_env_cache(void); /* NULL if there is no home folder either */
char *hub_env_token(void); /* NULL if there is none, or it is not to be sent */

/* The variable that forbids the network, or NULL. */
const char *hub_env_offline(void);

bool hub_env_forbids_links(void);

/* The whole seconds in `variable`, or else `fallback`. */
int hub_env_seconds(const char *variable, int fallback);
