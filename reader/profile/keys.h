/* The keys that samples are grouped by, and what a stack's frames come to under them. */
#pragma once

#include "reader/profile/profile.h"

enum sort_key {
	SORT_SYMBOL,
	SORT_DSO,
	SORT_SRCLINE,
	SORT_HOST,
	SORT_ATTRIBUTES, /* one for each kind */
	SORT_STATE = SORT_ATTRIBUTES + ATTRIBUTE_STATE,
	SORT_SAMPLER = SORT_ATTRIBUTES + ATTRIBUTE_SAMPLER,
	SORT_WAKER = SORT_ATTRIBUTES + ATTRIBUTE_WAKER,
	SORT_LOCK = SORT_ATTRIBUTES + ATTRIBUTE_LOCK,
	SORT_LAST_ATTRIBUTE = SORT_ATTRIBUTES + ATTRIBUTE_COUNT - 1,
	SORT_COMMAND,
	SORT_FIELD,
	SORT_COMM,
	SORT_PID,
	SORT_TID,
	SORT_CPU,
	SORT_KEY_COUNT,
};

struct sort_keys {
	enum sort_key at[SORT_KEY_COUNT];
	size_t len;
	char field[64];	       /* the name of the one that SORT_FIELD means */
	char field_column[72]; /* the same, or "field:NAME" if rows have another column of that name
				*/
};

/* For messages. */
#define SORT_KEY_NAMES                                                                             \
	"symbol, dso, srcline, comm, pid, tid, cpu, host, state, sampler, waker, lock and command"

/*
 * Appends a list such as "comm,symbol". One word that is no key, or "field:NAME", is taken for a
 * field, and the caller must check that the trace has it.
 */
bool sort_keys_parse(struct sort_keys *keys, const char *list, struct error *err);
bool sort_keys_have(const struct sort_keys *keys, enum sort_key key);
/* Puts the host before the first key whose numbers mean something on one host only. */
void sort_keys_part_hosts(struct sort_keys *keys);
const char *sort_key_name(enum sort_key key);
/* Of its column in a table. */
const char *sort_key_title(enum sort_key key);
/* The same two, but a field goes by its own name. */
const char *sort_keys_name(const struct sort_keys *keys, enum sort_key key);
const char *sort_keys_title(const struct sort_keys *keys, enum sort_key key);

/* The frames that the user asked to see. An empty list lets everything through. */
struct selection {
	struct strings dsos, symbols; /* globs */
};

/* A flag for each function of the profile, to be freed; NULL when out of memory. */
bool *selection_mark(const struct selection *selection, const struct profile *profile);

static inline bool selection_is_set(const struct selection *selection)
{
	return selection->dsos.len || selection->symbols.len;
}

/* Numbers frames and contexts, so that those which the keys do not tell apart are equal. */
struct grouping {
	const struct profile *profile;
	struct indices of_frame, of_context;
	uint32_t of_cut;
	size_t frame_groups;
	bool *selected; /* by function */
};

/* False when out of memory. */
bool grouping_make(struct grouping *grouping, const struct profile *profile,
		   const struct sort_keys *keys, const struct selection *selection);
void grouping_free(struct grouping *grouping);

static inline uint32_t grouping_of_frame(const struct grouping *grouping,
					 const struct inline_frame *frame)
{
	const struct profile *profile = grouping->profile;

	return frame == &profile->cut ? grouping->of_cut :
					grouping->of_frame.at[frame - profile->frames.at];
}

/* The value of a key from SORT_HOST to SORT_COMM, which are those of contexts that are names. */
const char *context_key_text(const struct profile *profile, enum sort_key key,
			     const struct context *context);
/* Appends a key's value, as text. Only one of `frame` and `context` is looked at. */
void sort_key_text(struct buffer *out, const struct profile *profile, enum sort_key key,
		   const struct inline_frame *frame, const struct context *context);

/* Appends a function's name, and what tells it from its namesakes. */
void function_title(struct buffer *out, const struct function *function);
