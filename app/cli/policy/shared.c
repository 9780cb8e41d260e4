#include "app/cli/policy/shared.h"

const flag policy_file_flags[] = {
    {.name = "policies", .value = "FILE", .help = "the policy file, in place of the operand"},
    {0},
};
