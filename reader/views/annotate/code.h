/* The instructions and lines of a function, from the file that the resolver found for it. */
#pragma once

#include "reader/views/annotate/annotation.h"

/* The annotator keeps it open. A binary that has no file gives code that knows nothing. */
struct dso_code *code_open(struct annotator *annotator, const struct dso *dso, struct error *err);
void code_close(struct dso_code *code);

/*
 * Adds the instructions and the lines, in any order and perhaps twice, of each copy of the function
 * that was hit, and notes on what the file cannot give.
 */
bool code_describe(struct dso_code *code, const struct objdump_options *options,
		   struct annotation *annotation, struct error *err);

/* The compiler's checksum of a file in which code_describe() has met a line. It may be absent. */
struct cookie code_source_md5(const struct dso_code *code, const char *path);

/* False when out of memory. */
bool annotation_add_line(struct annotation *annotation, const struct place *place);
