/*
 * A rule says how to get from the registers at one address to those of its caller. It is a row of
 * the call frame information, compiled so that applying it takes a few loads and additions.
 */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "dso/unwind/expression.h"

enum rule_kind {
	RULE_NONE,   /* nothing is known of the address */
	RULE_CALLER, /* the next frame called this one */
	RULE_SIGNAL, /* the next frame was interrupted */
	RULE_ROOT,   /* there is no next frame */
};

enum location_kind {
	AT_CFA,	     /* saved at the CFA plus `offset` */
	IS_REGISTER, /* register `base` plus `offset` */
	AT_REGISTER, /* the word at that address, plus `addend` */
	IS_LOST,
	AT_EXPRESSION,
	IS_EXPRESSION,
};

struct cfi_location {
	uint8_t kind;
	uint8_t target; /* the caller's register that it gives */
	uint8_t base;
	int32_t offset;
	union {
		const struct cfi_expression *expression;
		int64_t addend;
	};
};

/* What a function of Go's means to a walk. */
enum go_role {
	GO_NONE,
	GO_FRAMELESS,
	GO_KEEPS_RECORD,
	GO_SCHEDULES,	 /* and keeps a record */
	GO_SWITCHES,	 /* stacks, after it has made a frame record */
	GO_SKIPS_CALLER, /* it switches and makes none */
	GO_GROWS_STACK,	 /* so does this, and its caller has not made one either */
};

struct rule {
	uint8_t kind;
	/* Whether a call ends where the rule was asked for, as it must at a return address. */
	bool follows_call;
	bool was_injected; /* the next frame was interrupted, though this is no signal frame */
	bool builds_callers_frame; /* which therefore has none yet */
	uint8_t count;
	uint8_t trace; /* if it is from the code, a trace_result */
	uint8_t go_role;
	/* These two are as in a frame_layout. */
	uint8_t jumps_by;
	bool ends_in_jump;
	struct entry_scan scan; /* from unwind_table_scanned() */
	struct cfi_location cfa;
	struct cfi_location saved[];
};

/* Room to build a rule in. */
union rule_draft {
	struct rule rule;
	char room[sizeof(struct rule) + MAX_REGISTERS * sizeof(struct cfi_location)];
};

/* One copy of each rule: there are few, and they should stay in the cache. */
struct rule_pool {
	struct map by_hash;
	struct arena arena;
};

/* NULL when out of memory. The rule must have been built in a draft that was all zeroes. */
const struct rule *rule_pool_keep(struct rule_pool *pool, const struct rule *rule);
void rule_pool_free(struct rule_pool *pool);

/* False when out of memory. A row that makes no sense gives RULE_NONE. */
bool rule_from_cfi(struct rule *rule, const struct arch *arch, Dwarf_Frame *row,
		   struct arena *arena);
/* For a function that has moved the stack pointer by `size` and has saved no register. */
void rule_from_frame_size(struct rule *rule, const struct arch *arch, uint32_t size);
/* Adds that the caller's frame pointer is saved just below the return address. */
void rule_add_frame_record(struct rule *rule, const struct arch *arch);
/* For a function whose frame pointer points at its caller's and at the return address. */
void rule_from_frame_pointer(struct rule *rule, const struct arch *arch);
void rule_from_layout(struct rule *rule, const struct arch *arch,
		      const struct frame_layout *layout);
/* For a function whose last jump is no tail call, but its return. */
void rule_return_by_jump(struct rule *rule, const struct arch *arch);
void rule_from_trampoline(struct rule *rule, const struct arch *arch);

static inline size_t rule_size(const struct rule *rule)
{
	return sizeof(*rule) + rule->count * sizeof(*rule->saved);
}

/* Where the caller's frame pointer is saved, or NULL if it is not. */
const struct cfi_location *rule_saved_frame_pointer(const struct rule *rule,
						    const struct arch *arch);
/* Whether that is just below the return address, as in a frame record. */
bool rule_saves_frame_record(const struct rule *rule, const struct arch *arch);
/* Whether two rules find the end of the frame in the same way. */
bool rule_has_same_frame(const struct rule *rule, const struct rule *other);
/* Whether following the frame pointer leads to the caller, as far as the rule can tell. */
bool rule_has_frame_record(const struct rule *rule, const struct arch *arch);

/* Gives the state the caller's registers. On failure it is left as it was. */
enum outcome rule_apply(const struct rule *rule, struct unwind_state *state);
