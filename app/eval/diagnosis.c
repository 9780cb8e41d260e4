#include "app/eval/diagnosis.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/forward/selftest.h"
#include "engine/forward/selftest_gather.h"

/* From the child. Its pointers are to constants, which the parent has at the same addresses. */
typedef struct {
    enum { KERNEL_BEGUN, KERNEL_DONE, CHILD_DONE } kind;
    diagnosis_row row;
    diag result; /* with CHILD_DONE */
} message;

typedef struct {
    const diagnosis_options *options;
    VEC(diagnosis_row) rows; /* a child starts with a copy, and runs only what is not there */
    int socket;

    /* The child's own: */
    message next;
    bool recalled, several; /* GPUs */
    buf step_cases;
    diag saving;
} diagnosis;

/* ---- The child ---- */

static void tell_parent(diagnosis *d)
{
    if (!write_all(d->socket, (span){(const char *)&d->next, sizeof d->next}))
        _exit(1);
}

static bool recall(void *user, kernel_finding *f)
{
    diagnosis *d = user;
    diagnosis_row *now = &d->next.row;
    vec_foreach (const diagnosis_row, row, &d->rows)
        if (row->set == now->set && row->profile == now->profile && row->weights == now->weights &&
            strcmp(row->device, now->device) == 0 && strcmp(row->found.kernel, f->kernel) == 0) {
            *f = row->found;
            return d->recalled = true;
        }
    d->next.kind = KERNEL_BEGUN;
    now->found = *f;
    tell_parent(d);
    return d->recalled = false;
}

/* At once, since a later kernel may hang. */
static void save_steps(diagnosis *d)
{
    const diagnosis_row *row = &d->next.row;
    char *text = str_format("# %s %s\n%s", row->profile->name, row->device, d->step_cases.at);
    file_overwrite(d->options->record_path, span_of(text), MODE_SHARED, &d->saving);
    free(text);
    buf_free(&d->step_cases);
}

static void report(void *user, const kernel_finding *f)
{
    diagnosis *d = user;
    if (d->step_cases.n)
        save_steps(d);
    d->next.kind = KERNEL_DONE;
    d->next.row.found = *f;
    if (!d->recalled)
        tell_parent(d);
}

static status test_backend(diagnosis *d, const backend *b, dtype weights, diag *err)
{
    d->next.row = (diagnosis_row){.set = b->set, .profile = b->profile, .weights = weights};
    if (d->several)
        snprintf(d->next.row.device, sizeof d->next.row.device, "%.100s (%s)", b->device->name,
                 b->device->place);
    else
        snprintf(d->next.row.device, sizeof d->next.row.device, "%s", b->device->name);
    buf *cases = d->options->record_path ? &d->step_cases : NULL;
    selftest_options options = {.examiner = {recall, report, d, cases},
                                .quantised = weights == DTYPE_BF16,
                                .with = WITH_ALL,
                                .thorough = true};
    status s = selftest_run(b, weights, &options, err);
    if (d->saving.code != OK)
        s = (*err = d->saving).code;
    return s == ERR_CHECK_FAILED ? OK : s;
}

static status test_set(diagnosis *d, const backend *chosen, const kernel_set *set, diag *err)
{
    for (const profile *p = profiles; p < profiles + n_profiles; p++) {
        if ((d->options->backend.arithmetic && p != chosen->profile) ||
            !kernel_set_runs(set, chosen->device, p))
            continue;
        backend one = {.device = chosen->device, .profile = p, .set = set};
        for (dtype type = DTYPE_BF16; type <= (p->block ? DTYPE_BF16 : DTYPE_F32); type++)
            TRY(test_backend(d, &one, type, err));
    }
    return OK;
}

static status test_gather(diagnosis *d, const backend *b, diag *err)
{
    d->next.row = (diagnosis_row){.set = b->set, .profile = b->profile, .weights = DTYPE_BF16};
    backend_name_devices(b, d->next.row.device);
    status s = selftest_gather(b->group, &(examiner){recall, report, d, NULL}, err);
    return s == ERR_CHECK_FAILED ? OK : s;
}

static status test_device(diagnosis *d, diag *err)
{
    backend chosen;
    TRY(backend_open(&d->options->backend, DTYPE_BF16, &chosen, err));
    bool gpu = chosen.device->kind == DEVICE_CUDA;
    status s = OK;
    if (d->options->record_path && !(gpu && chosen.profile->block))
        s = diag_set(err, ERR_BAD_INPUT, "only a GPU under its own profile has steps to record");
    /* A GPU's best set holds the other's kernels. The reference, which comes first, is compared
     * with itself only if it is the choice. */
    d->several = !chosen.group->one_memory;
    for (int share = 0; share < (d->several ? chosen.group->n : 1); share++) {
        backend one = backend_share(&chosen, share);
        for (size_t i = 0; s == OK && i < n_kernel_sets; i++)
            if (kernel_sets[i] == chosen.set || (i > 0 && !gpu && !d->options->backend.isa))
                s = test_set(d, &one, kernel_sets[i], err);
    }
    if (s == OK && chosen.group->n > 1)
        s = test_gather(d, &chosen, err);
    backend_close(&chosen);
    return s;
}

static _Noreturn void be_child(diagnosis *d, int socket)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    d->socket = socket;
    d->next.result.code = test_device(d, &d->next.result);
    d->next.kind = CHILD_DONE;
    tell_parent(d);
    _exit(0);
}

/* ---- The parent ---- */

static void add_row(diagnosis *d, const diagnosis_row *row)
{
    vec_append(&d->rows, row, 1);
    d->options->on_row(d->options->user, row);
}

/* Leaves the last message in `m`. Returns whether a kernel outlasted the patience. */
static bool follow_child(diagnosis *d, int socket, message *m)
{
    for (message next;; *m = next) {
        bool timed = m->kind == KERNEL_BEGUN && m->row.set->device == DEVICE_CUDA;
        if (poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1,
                 timed ? (int)(1000 * d->options->patience) : -1) == 0)
            return true;
        if (recv(socket, &next, sizeof next, MSG_WAITALL) != sizeof next)
            return false;
        if (next.kind == KERNEL_DONE)
            add_row(d, &next.row);
    }
}

/* `how` is the child's wait status. */
static void add_lost_kernel(diagnosis *d, diagnosis_row *row, bool hung, int how)
{
    kernel_finding *f = &row->found;
    f->stalled = hung;
    f->crashed = !hung;
    if (hung)
        snprintf(f->failure, sizeof f->failure, "it had not ended after %g s",
                 d->options->patience);
    else if (WIFSIGNALED(how))
        snprintf(f->failure, sizeof f->failure, "%s", strsignal(WTERMSIG(how)));
    else
        snprintf(f->failure, sizeof f->failure, "it ended the process with status %d",
                 WEXITSTATUS(how));
    add_row(d, row);
}

/* Sets `again` if a kernel ended the child early. */
static status run_child(diagnosis *d, bool *again, diag *err)
{
    int sockets[2], how = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot start the self-test");
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        be_child(d, sockets[1]);
    if (child < 0)
        diag_errno(err, ERR_UNAVAILABLE, "cannot start the self-test");
    close(sockets[1]);
    size_t known = d->rows.n;
    message last = {.kind = KERNEL_DONE};
    bool hung = follow_child(d, sockets[0], &last);
    close(sockets[0]);
    if (child < 0)
        return err->code;
    if (hung)
        kill(child, SIGKILL);
    waitpid(child, &how, 0);

    if (last.kind == KERNEL_BEGUN)
        add_lost_kernel(d, &last.row, hung, how);
    *again = hung || (d->rows.n > known && d->rows.at[d->rows.n - 1].found.crashed);
    if (*again)
        return OK;
    if (last.kind != CHILD_DONE)
        return diag_set(err, ERR_UNAVAILABLE, "the self-test's process ended outside any kernel");
    if (last.result.code != OK)
        *err = last.result;
    return last.result.code;
}

status diagnose(const diagnosis_options *options, diag *err)
{
    diagnosis d = {.options = options};
    status s = OK;
    for (bool again = true; s == OK && again;)
        s = run_child(&d, &again, err);
    vec_free(&d.rows);
    return s;
}
