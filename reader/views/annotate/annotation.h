/* One function's lines and instructions, each with the samples that fell on it or under it. */
#pragma once

#include "reader/profile/aggregate.h"
#include "reader/profile/source_file.h"
#include "reader/views/annotate/objdump.h"

enum share {
	SHARE_SELF,    /* as in the report */
	SHARE_INLINED, /* in code that was inlined into the function */
	SHARE_CALLS,   /* in what it called, or in the kernel on its behalf */
	SHARE_COUNT,
};

/* A sample counts once in each, however often a recursion comes by. */
struct shares {
	struct cost of[SHARE_COUNT];
	struct aggregate sum;
};

struct annotated_line {
	const char *path; /* pooled; "" for all the code that has no line */
	uint32_t number;
	const struct source_file *file; /* NULL if there is no path */
	const struct function *callee;	/* in Python: what has most of its calls' share, or NULL */
	struct shares shares;
};

struct instruction {
	struct range range;
	const char *text; /* NULL if it was not decoded, and is only an address that was hit */
	bool has_offset;  /* and then perhaps it has this, from the start of its symbol */
	uint64_t offset;
	const char *path; /* and `line`: in the function itself, so for inlined code of its call */
	uint32_t line;
	const char *symbol;  /* the linker's name for the code that holds it, or "" */
	bool is_copy;	     /* the function is inlined there */
	const char *inlined; /* the innermost function that is inlined into it, or NULL */
	const char *target;  /* the function that it names in a call or a jump, or NULL */
	/* The function, called or inlined, that has most of what is not its self share. */
	const struct function *callee;
	uint64_t callee_weight;
	struct shares shares;
};

struct annotation {
	const struct function *function;
	const struct trace_event *event;
	struct shares shares; /* by a stack's innermost frame of the function, so they add up */
	VEC(struct annotated_line) lines;     /* by path and number */
	VEC(struct instruction) instructions; /* by address */
	bool has_all_lines;		      /* and not only those that were hit */
	struct strings notes;		      /* sentences on what is lacking, and why */
	struct arena arena;
};

struct annotator_options {
	struct objdump_options objdump;
	struct strings source_directories;
};

/* Keeps binaries and sources open from one function to the next. The rest starts as zero. */
struct annotator {
	struct profile *profile; /* named with NAMING_LINES */
	const struct annotator_options *options;
	struct map codes; /* by dso */
	struct map files; /* by dso and path */
};

void annotator_free(struct annotator *annotator);

/* The annotation needs freeing whatever the result, and must not outlive the annotator. */
bool annotation_make(struct annotation *annotation, struct annotator *annotator,
		     const struct function *function, const struct trace_event *event,
		     struct error *err);
void annotation_free(struct annotation *annotation);
/* As an item of an array. `whole` is the cost of all the event's samples. */
void annotation_write_json(const struct annotation *annotation, struct cost whole,
			   struct json *json);

/* NULL if the function has no code there. */
struct annotated_line *annotation_line(const struct annotation *annotation, const char *path,
				       uint32_t number);
