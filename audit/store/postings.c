#include "audit/store/postings.h"

#include "audit/record/terms.h"

/* Of a row whose length is TAIL_BYTES more than a multiple of OVERFLOW_BYTES, SQLite keeps 1,003
 * bytes in the table's own page, at the store's page size of 8 KiB. */
enum { LEAD_BYTES = 1024, OVERFLOW_BYTES = 8188, TAIL_BYTES = 512, TERM_BYTES = 8 };

enum { PARTS = 1 << LEVEL_BITS, CELLS_PER_STRETCH = (TOP_LEVEL + 1) * STRETCH_RUNS };

typedef struct {
    int level;
    int64_t first_run, bucket;
} cell;

static int64_t bucket_of(uint64_t term, int level)
{
    return level ? (int64_t)(term >> (64 - LEVEL_BITS * level)) : 0;
}

static int64_t cell_number(cell c)
{
    return c.first_run / STRETCH_RUNS * CELLS_PER_STRETCH + (int64_t)c.level * STRETCH_RUNS +
           c.first_run % STRETCH_RUNS + c.bucket;
}

static seq_range cell_records(cell c)
{
    return (seq_range){c.first_run * RUN_RECORDS,
                       (c.first_run + runs_in_group(c.level)) * RUN_RECORDS};
}

/* Where the run's entries with this term lie. */
static cell cell_for(int64_t runs, uint64_t term, int64_t run)
{
    for (int level = TOP_LEVEL; level > 0; level--) {
        int64_t size = runs_in_group(level), first = run - run % size;
        if (runs >= first + size + bucket_of(term, level - 1))
            return (cell){level, first, bucket_of(term, level)};
    }
    return (cell){0, run, 0};
}

static bool cell_exists(int64_t runs, cell c)
{
    uint64_t term = c.level ? (uint64_t)c.bucket << (64 - LEVEL_BITS * c.level) : 0;
    return c.first_run < runs && cell_for(runs, term, c.first_run).level == c.level;
}

/* ---- A cell's bytes ----
 *
 * LEAD_BYTES zeros. Then, for each term in rising order: the number of its records, the term
 * (big-endian), and each record's distance from the one before, or from the start of the group.
 * Numbers are unsigned LEB128. Then zeros, at least one. */

static void add_number(buf *out, uint64_t number)
{
    for (; number > 0x7f; number >>= 7)
        buf_add_char(out, (char)(number | 0x80));
    buf_add_char(out, (char)number);
}

static bool take_number(span *bytes, int64_t *out)
{
    *out = 0;
    for (int shift = 0; shift < 28 && bytes->n; shift += 7) {
        uint8_t byte = (uint8_t)*bytes->at++;
        bytes->n--;
        *out |= (int64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static void add_zeros(buf *out, size_t n)
{
    memset(buf_extend(out, n), 0, n);
}

static void write_cell(sql *db, cell c, const posting_list *entries, size_t from, size_t to)
{
    const posting *at = entries->at;
    buf bytes = {0};
    add_zeros(&bytes, LEAD_BYTES);
    for (size_t i = from, end = from; i < to;) {
        while (end < to && at[end].term == at[i].term)
            end++;
        add_number(&bytes, end - i);
        for (int k = TERM_BYTES; k-- > 0;)
            buf_add_char(&bytes, (char)(at[i].term >> (8 * k)));
        for (int64_t before = cell_records(c).after; i < end; before = at[i++].seq)
            add_number(&bytes, (uint64_t)(at[i].seq - before));
    }
    add_zeros(&bytes, ROUND_UP(bytes.n + 1 - TAIL_BYTES, OVERFLOW_BYTES) + TAIL_BYTES - bytes.n);
    sql_run(db, "INSERT OR REPLACE INTO index_cells VALUES (?, ?)", "ib", cell_number(c),
            buf_span(&bytes));
    buf_free(&bytes);
}

static bool all_zeros(span bytes)
{
    return bytes.n == 0 || (!bytes.at[0] && memcmp(bytes.at, bytes.at + 1, bytes.n - 1) == 0);
}

static bool parse_cell(span bytes, cell c, const uint64_t *only, posting_list *out)
{
    if (bytes.n % OVERFLOW_BYTES != TAIL_BYTES || bytes.n < LEAD_BYTES ||
        !all_zeros((span){bytes.at, LEAD_BYTES}))
        return false;
    bytes = (span){bytes.at + LEAD_BYTES, bytes.n - LEAD_BYTES};
    seq_range records = cell_records(c);
    int64_t count, step;
    for (uint64_t term = 0, before = 0; take_number(&bytes, &count); before = term) {
        if (count == 0 || bytes.n < TERM_BYTES)
            return count == 0 && all_zeros(bytes);
        for (int k = 0; k < TERM_BYTES; k++, bytes.n--)
            term = term << 8 | (uint8_t)*bytes.at++;
        if (term <= before || bucket_of(term, c.level) != c.bucket)
            return false;
        if (only && term > *only)
            return true;
        for (int64_t seq = records.after; count > 0; count--) {
            if (!take_number(&bytes, &step) || step == 0 || step > records.last - seq)
                return false;
            seq += step;
            if (!only || term == *only)
                vec_push(out, (posting){term, seq});
        }
    }
    return false;
}

/* Appends its entries: all, or those of the term `only`. */
static status read_cell(sql *db, cell c, const uint64_t *only, posting_list *out, diag *err)
{
    sqlite3_stmt *q =
        sql_query(db, "SELECT bytes FROM index_cells WHERE cell = ?", "i", cell_number(c));
    bool sound = sql_row(db, q) && parse_cell(sql_span(q, 0), c, only, out);
    sql_stop(q);
    return sql_check(db, sound ? OK : index_is_damaged(err), err);
}

/* ---- Adding ---- */

static int by_term(const void *a, const void *b)
{
    const posting *x = a, *y = b;
    if (x->term != y->term)
        return x->term < y->term ? -1 : 1;
    return (x->seq > y->seq) - (x->seq < y->seq);
}

static void sort_entries(posting_list *entries)
{
    if (entries->n)
        qsort(entries->at, entries->n, sizeof *entries->at, by_term);
}

/* Moves the cell `bucket` of each part of a group into the group's own cells. */
static status move_up(sql *db, int level, int64_t first_run, int64_t bucket, posting_list *entries,
                      diag *err)
{
    entries->n = 0;
    for (int64_t i = 0; i < PARTS; i++) {
        cell part = {level - 1, first_run + i * runs_in_group(level - 1), bucket};
        TRY(read_cell(db, part, NULL, entries, err));
        sql_run(db, "DELETE FROM index_cells WHERE cell = ?", "i", cell_number(part));
    }
    sort_entries(entries);
    for (size_t i = 0, from = 0, to = 0; i < PARTS; i++, from = to) {
        cell own = {level, first_run, bucket * PARTS + (int64_t)i};
        while (to < entries->n && bucket_of(entries->at[to].term, level) == own.bucket)
            to++;
        write_cell(db, own, entries, from, to);
    }
    return OK;
}

status postings_add_run(sql *db, int64_t runs, posting_list *entries, diag *err)
{
    sort_entries(entries);
    write_cell(db, (cell){0, runs++, 0}, entries, 0, entries->n);
    posting_list moved = {0};
    status s = OK;
    for (int level = 1; s == OK && level <= TOP_LEVEL; level++) {
        int64_t size = runs_in_group(level), bucket = runs % size;
        if (runs >= size && bucket < size / PARTS)
            s = move_up(db, level, runs - bucket - size, bucket, &moved, err);
    }
    vec_free(&moved);
    return sql_check(db, s, err);
}

/* ---- Reading ---- */

status postings_find(sql *db, int64_t runs, uint64_t term, seq_range within, seq_list *out,
                     diag *err)
{
    posting_list entries = {0};
    status s = OK;
    for (int64_t after = within.after; s == OK && after < within.last;) {
        cell c = cell_for(runs, term, run_of(after + 1));
        s = read_cell(db, c, &term, &entries, err);
        after = cell_records(c).last;
    }
    vec_foreach (const posting, entry, &entries)
        if (entry->seq > within.after && entry->seq <= within.last)
            vec_push(out, (uint64_t)entry->seq);
    vec_free(&entries);
    return s;
}

typedef VEC(cell) cell_list;

static cell_list cells_of_stretch(int64_t runs, int64_t stretch)
{
    cell_list all = {0};
    for (int level = 0; level <= TOP_LEVEL; level++)
        for (int64_t i = 0; i < STRETCH_RUNS; i++) {
            int64_t bucket = i % runs_in_group(level);
            cell c = {level, stretch * STRETCH_RUNS + i - bucket, bucket};
            if (cell_exists(runs, c))
                vec_push(&all, c);
        }
    return all;
}

static bool overlaps(cell c, seq_range range)
{
    return cell_records(c).after < range.last && cell_records(c).last > range.after;
}

status postings_visit(sql *db, int64_t runs, seq_range within, posting_visitor *visit, void *self,
                      diag *err)
{
    int64_t stretch = within.after / STRETCH_RECORDS, first = stretch * CELLS_PER_STRETCH;
    bool is_last = (stretch + 1) * STRETCH_RUNS >= runs;
    cell_list cells = cells_of_stretch(runs, stretch);
    int64_t stored =
        sql_int(db, "SELECT count(*) FROM index_cells WHERE cell BETWEEN ? AND ?", "ii",
                stretch ? first : INT64_MIN, is_last ? INT64_MAX : first + CELLS_PER_STRETCH - 1);
    status s = stored == (int64_t)cells.n ? OK : index_is_damaged(err);
    posting_list entries = {0};
    for (size_t i = 0; s == OK && i < cells.n; i++) {
        entries.n = 0;
        if (overlaps(cells.at[i], within))
            s = read_cell(db, cells.at[i], NULL, &entries, err);
        vec_foreach (const posting, entry, &entries)
            if (entry->seq > within.after && entry->seq <= within.last)
                visit(self, *entry);
    }
    vec_free(&entries);
    vec_free(&cells);
    return sql_check(db, s, err);
}

/* ---- Removing ---- */

typedef struct {
    cell cell;
    posting entry;
} placed;

static int by_cell(const void *a, const void *b)
{
    const placed *x = a, *y = b;
    int64_t first = cell_number(x->cell), second = cell_number(y->cell);
    return first != second ? (first > second) - (first < second) : by_term(&x->entry, &y->entry);
}

static status remove_from_cell(sql *db, const placed *gone, size_t n, seq_list *missed, diag *err)
{
    posting_list entries = {0};
    status s = read_cell(db, gone->cell, NULL, &entries, err);
    size_t kept = 0, i = 0;
    for (size_t k = 0; k < n; k++) {
        while (i < entries.n && by_term(&entries.at[i], &gone[k].entry) < 0)
            entries.at[kept++] = entries.at[i++];
        if (i < entries.n && by_term(&entries.at[i], &gone[k].entry) == 0)
            i++;
        else
            vec_push(missed, (uint64_t)gone[k].entry.seq);
    }
    while (i < entries.n)
        entries.at[kept++] = entries.at[i++];
    if (s == OK)
        write_cell(db, gone->cell, &entries, 0, kept);
    vec_free(&entries);
    return s;
}

status postings_remove(sql *db, int64_t runs, const posting_list *entries, seq_list *missed,
                       diag *err)
{
    placed *all = mem_new(entries->n + 1, sizeof *all);
    for (size_t i = 0; i < entries->n; i++)
        all[i] = (placed){cell_for(runs, entries->at[i].term, run_of(entries->at[i].seq)),
                          entries->at[i]};
    qsort(all, entries->n, sizeof *all, by_cell);
    status s = OK;
    for (size_t from = 0, to = 0; s == OK && from < entries->n; from = to) {
        while (to < entries->n && cell_number(all[to].cell) == cell_number(all[from].cell))
            to++;
        s = remove_from_cell(db, all + from, to - from, missed, err);
    }
    free(all);
    return sql_check(db, s, err);
}

/* `marked` is for each record of the stretch. */
static status sweep_stretch(sql *db, int64_t runs, seq_range within, const bool *marked, diag *err)
{
    cell_list cells = cells_of_stretch(runs, within.after / STRETCH_RECORDS);
    posting_list entries = {0};
    status s = OK;
    for (size_t i = 0; s == OK && i < cells.n; i++) {
        size_t kept = entries.n = 0;
        if (overlaps(cells.at[i], within))
            s = read_cell(db, cells.at[i], NULL, &entries, err);
        vec_foreach (const posting, entry, &entries)
            if (!marked[(entry->seq - 1) % STRETCH_RECORDS] || !term_is_of_content(entry->term))
                entries.at[kept++] = *entry;
        if (s == OK && kept < entries.n)
            write_cell(db, cells.at[i], &entries, 0, kept);
    }
    vec_free(&entries);
    vec_free(&cells);
    return sql_check(db, s, err);
}

status postings_sweep(sql *db, int64_t runs, const seq_list *records, diag *err)
{
    status s = OK;
    for (size_t i = 0; s == OK && i < records->n;) {
        bool *marked = mem_new(STRETCH_RECORDS, sizeof *marked);
        uint64_t after = records->at[i] - 1;
        for (; i < records->n && (records->at[i] - 1) / STRETCH_RECORDS == after / STRETCH_RECORDS;
             i++)
            marked[(records->at[i] - 1) % STRETCH_RECORDS] = true;
        s = sweep_stretch(db, runs, (seq_range){(int64_t)after, (int64_t)records->at[i - 1]},
                          marked, err);
        free(marked);
    }
    return s;
}
