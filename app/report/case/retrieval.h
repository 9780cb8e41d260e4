/* An embedding or a ranking, on a sheet. Each also fills the gist's texts. */
#pragma once

#include "app/report/case/gist.h"

void write_embedding(sheet *s, const exchange *e, step_gist *gist);
void write_ranking(sheet *s, const exchange *e, step_gist *gist);
