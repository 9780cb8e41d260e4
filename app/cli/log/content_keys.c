/* `log encrypt` and `log backup-keys`. */
#include <inttypes.h>
#include <stdio.h>

#include "app/cli/log/shared.h"
#include "base/number.h"

static status encrypt(const args *a, const upkeep_options *o, diag *err)
{
    upkeep_counts counts;
    int64_t indexed;
    TRY(store_encrypt(o, &counts, err));
    TRY(store_index(o, false, &indexed, err)); /* under its new key */
    if (args_has(a, "json"))
        printf("{\"encrypted\":%" PRIu64 "}\n", counts.changed);
    else
        printf("Encrypted the content of %" PRIu64 " record%s. Reading or writing it now needs "
               "both flags.\nBackups made before now keep their content in the clear.\n",
               counts.changed, plural(counts.changed));
    return OK;
}

static status rejoin(const args *a, const upkeep_options *o, diag *err)
{
    upkeep_counts counts;
    TRY(store_rejoin(o, &counts, err));
    if (args_has(a, "json"))
        printf("{\"erased\":%" PRIu64 "}\n", counts.changed);
    else
        printf("The store and its key store are in step again; %" PRIu64 " erasure%s had to be "
               "signed anew.\n`verbatim verify` names what has lost its key. Place again any hold "
               "that the store lacks.\n",
               counts.changed, plural(counts.changed));
    return OK;
}

static status run_encrypt(const args *a, diag *err)
{
    if (!args_has(a, "content-key"))
        return diag_set(err, ERR_BAD_INPUT, "give " KEY_FLAGS);
    if (args_has(a, "rejoin"))
        return with_store(a, "log encrypt --rejoin", "signing-key",
                          "its key was erased by a copy of the store that is lost", rejoin, err);
    return with_store(a, "log encrypt", "signing-key", "encryption", encrypt, err);
}

static const flag encrypt_flags[] = {
    {"rejoin", .help = "after a loss: accept that the key store, or the store, is an older copy"},
    {0},
};

const command log_encrypt_command = {
    .name = "encrypt",
    .summary = "Gives a store a content key, and encrypts what it has already.",
    .usage = "--content-key URI --content-key-store DIR [--rejoin]",
    .details =
        "Each receipt and event gets a key of its own, which erasure removes, so erasure then\n"
        "reaches every later backup. There is no way back, and if the content key or the key\n"
        "store is lost, so is the content. Stop the store's writers first.",
    .examples = "verbatim log encrypt --content-key content.pem --content-key-store /mnt/keys",
    .flags = {store_flags, encrypt_flags, log_key_flags, json_flags},
    .run = run_encrypt,
};

static status run_backup_keys(const args *a, diag *err)
{
    const char *to = args_text(a, "output");
    if (!to)
        return diag_set(err, ERR_BAD_INPUT, "name a new folder for the copy with --output");
    char *folder;
    TRY(store_folder_from_args(a, &folder, err));
    status s = store_backup_keys(folder, args_text(a, "content-key-store"), to, err);
    if (s == OK && args_has(a, "json"))
        puts("{\"ok\":true}");
    else if (s == OK)
        printf("Copied the keys of %s to %s.\nWhat is erased from now on stays readable with this "
               "copy, so delete it when you make the next.\n",
               folder, to);
    free(folder);
    return s;
}

static const flag backup_keys_flags[] = {
    {"output", "DIR", .letter = 'o', .help = "the folder to create"},
    {"content-key-store", "DIR", .help = "the key store (default: where a writer last used it)"},
    {0},
};

const command log_backup_keys_command = {
    .name = "backup-keys",
    .summary = "Copies the keys of a store's content into a new key store.",
    .usage = "-o DIR [--store DIR]",
    .details =
        "The keys stay wrapped, so the copy is of no use without the content key. An erasure is\n"
        "complete only when every copy from before it has been deleted.",
    .examples = "verbatim log backup-keys -o /mnt/key-copies/$(date +%F)",
    .flags = {keyless_store_flags, backup_keys_flags, json_flags},
    .run = run_backup_keys,
};
