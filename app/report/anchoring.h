/* What a verification found of anchors, for people. */
#pragma once

#include "audit/verify/audit_report.h"

/* What keeps a report that passed from being good news, to follow "Verified, but"; or NULL. */
const char *anchoring_reservation(const audit_report *v);

/* Each adds nothing where there are no anchors, and none was asked for. */
void anchoring_write_text(const audit_report *v, buf *out);
void anchoring_write_page(const audit_report *v, buf *out);

/* In print it runs over pages. */
void anchoring_write_list(const audit_report *v, buf *out);
