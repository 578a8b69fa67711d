#include "dso/unwind/guess.h"

/* An interrupted function has done nothing yet if it is no further in than a landing pad. */
#define LANDING_PAD 4
/* A frame pointer that is further from the stack pointer holds something else. */
#define LARGEST_STACK (8 * MIB)
/* How far up the stack a call is looked for: in any file, and in the same one. GHC's has 16 KiB. */
#define SMALL_FRAME 512
#define LARGEST_FRAME (17 * KIB)
#define MOST_CALLS_TRIED 32
#define LONGEST_SWITCHER 256

/* How well the call that a rule leads to explains the current frame. */
enum fit {
	FIT_NONE,
	FIT_POSSIBLE, /* an indirect call, or one of a function that may have jumped to this */
	FIT_SURE,     /* a call of this very function */
};

static const struct rule *trace_generated(const struct unwinder *walker, uint64_t address,
					  bool exact)
{
	const struct stack_walk *walk = walker->walk;

	return walk->trace_generated ? walk->trace_generated(walk->context, address, exact) : NULL;
}

static bool leads_to(const struct unwinder *walker, const struct rule *rule, uint64_t sp)
{
	struct unwind_state state = walker->state;

	return rule_apply(rule, &state) == OUTCOME_DONE &&
	       state.registers.value[walker->arch->sp] == sp;
}

static const struct rule *rule_since(const struct unwinder *walker, struct unwind_table *table,
				     uint64_t entry)
{
	const struct frame_site *site = &walker->site;

	return table == site->code.table ?
		       unwind_table_rule_since(table, entry, site->offset, site->exact) :
		       unwind_table_rule_since(table, entry, OFFSET_ELSEWHERE, true);
}

/*
 * Follows the code from the function that was called. If the rule is right, that leads to the
 * current site, with the stack pointer where it is. `sp` is the caller's, by the rule.
 */
static enum fit fit_of_callee(const struct unwinder *walker, struct unwind_table *table,
			      uint64_t callee, uint64_t sp)
{
	const struct rule *rule = rule_since(walker, table, callee);

	if (rule && rule->trace >= TRACE_LIKELY)
		return leads_to(walker, rule, sp) ? FIT_SURE : FIT_NONE;
	return rule && rule->trace == TRACE_NO_WAY ? FIT_NONE : FIT_POSSIBLE;
}

/* `to` gets the address that the rule returns to, or 0 if that is beyond the copy of the stack. */
static enum fit fit_of(struct unwinder *walker, const struct rule *rule, uint64_t *to)
{
	const struct frame_site *site = &walker->site;
	struct entry_scan scan = site->rule->scan;
	struct unwind_state state = walker->state;
	enum outcome outcome = rule_apply(rule, &state);
	struct frame_site caller = *site;
	uint64_t target;
	enum fit fit;

	*to = outcome == OUTCOME_DONE ? state.registers.value[walker->arch->pc] : 0;
	if (outcome == OUTCOME_OFF_STACK)
		return state.registers.value[rule->cfa.base] - state.stack_address < LARGEST_STACK ?
			       FIT_POSSIBLE :
			       FIT_NONE;
	if (!*to || !walker_find_site(walker, *to, false, &caller) || !site_follows_call(&caller))
		return FIT_NONE;
	/* The code is read late and may have been replaced, so only the weakest rule asks. */
	if (caller.code.is_generated && rule->trace == TRACE_JUMPS) {
		const struct rule *callers = trace_generated(walker, *to, false);

		return !callers || callers->follows_call ? FIT_POSSIBLE : FIT_NONE;
	}
	if (!site->code.table || !caller.code.table ||
	    !unwind_table_callee(caller.code.table, caller.offset, &target))
		return FIT_POSSIBLE;
	fit = fit_of_callee(walker, caller.code.table, target,
			    state.registers.value[walker->arch->sp]);
	if (fit != FIT_POSSIBLE || caller.code.table != site->code.table)
		return fit;
	/* A function starts after the frame pointer was set, so that was done by its neighbour. */
	if (site->offset - target < scan.from_record && rule->cfa.base == walker->arch->fp)
		return FIT_NONE;
	return site->offset - target <= scan.from_entry ? FIT_SURE : FIT_POSSIBLE;
}

/* For a function whose return address may still be where the call left it. */
static enum fit fit_bare(struct unwinder *walker, struct rule *rule, uint64_t *to)
{
	const struct arch *arch = walker->arch;
	const struct unwind_state *state = &walker->state;
	struct entry_scan scan = walker->site.rule->scan;
	uint64_t top, pc = state->registers.value[arch->pc];
	bool just_pushed = !arch->link && !scan.from_record &&
			   unwind_state_read(state, state->registers.value[arch->sp], &top) &&
			   top == state->registers.value[arch->fp];
	enum fit fit;

	rule_from_frame_size(rule, arch, just_pushed ? arch->word : 0);
	fit = fit_of(walker, rule, to);
	/* The link register is left over from a call that this function made. */
	if (arch->link && pc - *to < scan.from_entry)
		return FIT_NONE;
	return fit == FIT_POSSIBLE && scan.from_entry <= LANDING_PAD + just_pushed ? FIT_SURE : fit;
}

/*
 * For code that could not be followed. The frame pointer leads to the caller only in a function
 * that has set it and not yet restored it; anywhere else it skips a frame. So for an interrupted
 * function the top of the stack competes with it, and a tie gives no rule.
 */
static bool guess_by_scan(struct unwinder *walker, union rule_draft *draft)
{
	const struct frame_site *site = &walker->site;
	enum fit bare = FIT_NONE, framed;
	uint64_t bare_to = 0, framed_to;

	/* On i386 a function may call the thunk for its pc before it has a frame. */
	if (site->code.table && (site->exact || !site->rule->scan.from_record))
		bare = fit_bare(walker, &draft->rule, &bare_to);
	if (!site->rule->scan.from_record)
		return site->rule->scan.is_bare && bare == FIT_SURE;
	rule_from_frame_pointer(&draft->rule, walker->arch);
	framed = fit_of(walker, &draft->rule, &framed_to);
	return framed > bare || (walker->arch->link && framed != FIT_NONE && framed_to == bare_to);
}

/*
 * A guess that the code bears out leads to the caller for sure. The stack pointer that it gives is
 * wrong if the function realigned its stack, so what CFI derives from that stays in doubt.
 */
static void note_guess(struct unwinder *walker)
{
	walker_start_guessing(walker);
	if (walker->site.code.table && walker->sure == walker->frames->len)
		walker->sure++;
}

/* Whether the frame pointer holds the address at which the rule has its caller's. */
static bool frame_pointer_agrees(const struct unwinder *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	uint64_t base, fp;

	return rule_saves_frame_record(rule, arch) && rule->cfa.kind == IS_REGISTER &&
	       unwind_state_register(&walker->state, rule->cfa.base, &base) &&
	       unwind_state_register(&walker->state, arch->fp, &fp) &&
	       base + rule->cfa.offset == fp + UINT64_C(2) * arch->word;
}

/* Whether a rule from the code is to be used. If that is on trust, the guessing starts. */
static bool accept_traced(struct unwinder *walker, const struct rule *rule)
{
	uint64_t ignored;
	enum fit fit;

	if (!rule || rule->kind != RULE_CALLER)
		return false;
	if (rule->trace >= TRACE_LIKELY && frame_pointer_agrees(walker, rule))
		return true;
	fit = fit_of(walker, rule, &ignored);
	if (fit == FIT_POSSIBLE && rule->trace != TRACE_PROVEN)
		walker_start_guessing(walker);
	return fit != FIT_NONE;
}

/* For a function whose way out is no help, as it has none: by the code before the address. */
static const struct rule *guess_backward(struct unwinder *walker, union rule_draft *draft)
{
	struct frame_site *site = &walker->site;
	struct unwind_table *table = site->code.table;
	const struct rule *since = NULL;
	uint64_t ignored;

	if (table)
		site->rule = unwind_table_scanned(table, site->offset, site->exact) ?: site->rule;
	if (site->rule->scan.from_entry)
		since = unwind_table_rule_since(table, site->offset - site->rule->scan.from_entry,
						site->offset, site->exact);
	/* In a realigned frame, the record is a copy that does not give the stack pointer. */
	if ((!since || since->cfa.kind != AT_REGISTER) && guess_by_scan(walker, draft)) {
		note_guess(walker);
		return &draft->rule;
	}
	if (!since || since->trace < TRACE_LIKELY || !accept_traced(walker, since))
		return NULL;
	/* The way from the entry is the shortest, which a loop that pushes does not keep to. */
	if (!frame_pointer_agrees(walker, since) && fit_of(walker, since, &ignored) != FIT_SURE)
		walker_start_guessing(walker);
	return since;
}

/* Whether the code has shown that the frame pointer is none, or is a caller's. */
static bool lacks_frame_record(const struct unwinder *walker, const struct rule *traced)
{
	return traced && traced->trace >= TRACE_LIKELY &&
	       !rule_saves_frame_record(traced, walker->arch);
}

/* Generated code keeps frame pointers, unless its own instructions show that they do not hold. */
static const struct rule *guess_generated(struct unwinder *walker, union rule_draft *draft)
{
	const struct arch *arch = walker->arch;
	bool exact = walker->site.exact;
	const struct rule *traced =
		trace_generated(walker, walker_register(walker, arch->pc), exact);
	uint64_t ignored;

	if (accept_traced(walker, traced))
		return traced;
	if (exact && !arch->link && (!traced || traced->kind != RULE_CALLER)) {
		rule_from_frame_size(&draft->rule, arch, 0);
		draft->rule.trace = TRACE_JUMPS;
		if (accept_traced(walker, &draft->rule))
			return &draft->rule;
	}
	rule_from_frame_pointer(&draft->rule, arch);
	walker_start_guessing(walker);
	return !lacks_frame_record(walker, traced) &&
			       fit_of(walker, &draft->rule, &ignored) != FIT_NONE ?
		       &draft->rule :
		       NULL;
}

/* Whether the callee's frame, by its rule, ends at `end`. A JIT's code may have added to it. */
static bool frame_ends_at(struct unwinder *walker, const struct rule *rule, uint64_t end,
			  bool may_be_larger)
{
	const struct arch *arch = walker->arch;

	if (!rule || rule->kind != RULE_CALLER)
		return false;
	if (may_be_larger && rule->cfa.kind == IS_REGISTER && rule->cfa.base == arch->sp &&
	    walker_register(walker, arch->sp) + rule->cfa.offset < end)
		unwind_state_set(&walker->state, arch->sp, end - rule->cfa.offset);
	return leads_to(walker, rule, end);
}

/*
 * For a function with no way out and no visible start, and for code that an interpreter has jumped
 * to. Looks up the stack for a call whose callee builds a frame of just that size, and then comes
 * to the site or jumps through a pointer.
 */
static const struct rule *guess_by_call(struct unwinder *walker)
{
	const struct frame_site *site = &walker->site;
	uint64_t sp = walker_register(walker, walker->arch->sp), word = walker->arch->word;
	uint64_t value, callee;
	unsigned calls = 0;

	for (uint64_t at = sp; at - sp < LARGEST_FRAME && calls < MOST_CALLS_TRIED &&
			       unwind_state_read(&walker->state, at, &value);
	     at += word) {
		struct frame_site caller = *site;
		const struct rule *rule;

		if (at - sp >= SMALL_FRAME && site->code.is_generated)
			break;
		if ((at - sp >= SMALL_FRAME && !range_holds(site->code.range, value)) ||
		    !walker_find_site(walker, value, false, &caller) || !caller.code.table ||
		    !site_follows_call(&caller))
			continue;
		calls++;
		if (!unwind_table_callee(caller.code.table, caller.offset, &callee))
			continue;
		rule = rule_since(walker, caller.code.table, callee);
		if (!frame_ends_at(walker, rule, at + word, calls == 1 && site->code.is_generated))
			continue;
		if (rule->trace == TRACE_JUMPS)
			walker_start_guessing(walker);
		return rule;
	}
	return NULL;
}

/* The case of a switch may follow a call too, but is in the same file, and the call of another. */
static bool may_have_called(const struct frame_site *caller, const struct frame_site *switcher)
{
	uint64_t callee;

	return caller->rule->follows_call &&
	       (caller->code.table != switcher->code.table ||
		(unwind_table_callee(caller->code.table, caller->offset, &callee) &&
		 switcher->offset - callee < LONGEST_SWITCHER));
}

/* A switcher of fibers loads the address at which the next one goes on, and jumps there. */
static bool returns_by_jump(struct unwinder *walker, union rule_draft *draft)
{
	const struct frame_site *site = &walker->site;
	struct frame_site caller = *site;
	uint64_t target;

	if (!site->exact || !site->code.table)
		return false;
	/* From the jump itself the trace goes on, in case it is a switch. */
	rule_from_frame_size(&draft->rule, walker->arch, 0);
	draft->rule.jumps_by = unwind_table_flow(site->code.table, site->offset).jumps_by;
	if (!draft->rule.jumps_by)
		memcpy(draft, site->rule, rule_size(site->rule));
	if (!draft->rule.jumps_by ||
	    !unwind_state_register(&walker->state, draft->rule.jumps_by - 1, &target) ||
	    !walker_find_site(walker, target, false, &caller) || !caller.code.table ||
	    !may_have_called(&caller, site))
		return false;
	rule_return_by_jump(&draft->rule, walker->arch);
	walker_start_guessing(walker);
	return true;
}

/* Whether it is the way out of the fiber that the function is about to switch to. */
static bool leaves_stack(const struct unwinder *walker, const struct rule *rule)
{
	const struct unwind_state *state = &walker->state;
	uint64_t base;

	return rule->kind == RULE_CALLER && rule->cfa.base != walker->arch->sp &&
	       !(walker->arch->callee_saved >> rule->cfa.base & 1) &&
	       unwind_state_register(state, rule->cfa.base, &base) &&
	       base - state->stack_address > state->stack_size;
}

static const struct rule *guess_in_file(struct unwinder *walker, union rule_draft *draft)
{
	const struct rule *rule = walker->site.rule;

	if (!leaves_stack(walker, rule) && accept_traced(walker, rule))
		return rule;
	return returns_by_jump(walker, draft) ? &draft->rule : guess_backward(walker, draft);
}

const struct rule *guess_rule(struct unwinder *walker, union rule_draft *draft)
{
	const struct rule *rule = walker->site.rule;

	if (walker->is_bare) {
		rule_from_frame_size(&draft->rule, walker->arch, 0);
		return &draft->rule;
	}
	/* What a runtime makes a function return to has the frame that it stands in for. */
	if (!walker->site.exact && !rule->follows_call) {
		rule_from_frame_pointer(&draft->rule, walker->arch);
		return &draft->rule;
	}
	rule = walker->site.code.is_generated ? guess_generated(walker, draft) :
						guess_in_file(walker, draft);
	return rule || !walker->arch->trace ? rule : guess_by_call(walker);
}

const struct rule *guess_again(struct unwinder *walker)
{
	const struct frame_site *site = &walker->site;
	const struct rule *rule;

	if (!site->code.table || site->rule->kind != RULE_CALLER || site->rule->trace)
		return NULL;
	rule = unwind_table_traced(site->code.table, site->offset, site->exact);
	return rule && rule->trace >= TRACE_LIKELY && !rule_has_same_frame(rule, site->rule) &&
			       accept_traced(walker, rule) ?
		       rule :
		       NULL;
}

/*
 * Where there is a link register, a frame record may lie anywhere in its frame, so following one
 * does not give the caller's stack pointer. The caller's own record does.
 */
static bool recover_sp(struct unwinder *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	const struct cfi_location *saved = rule_saved_frame_pointer(rule, arch);
	uint64_t fp;

	if (rule->cfa.kind != IS_REGISTER || rule->cfa.base != arch->sp)
		return true;
	if (!saved || saved->kind != AT_CFA ||
	    !unwind_state_register(&walker->state, arch->fp, &fp))
		return false;
	unwind_state_set(&walker->state, arch->sp, fp - saved->offset - rule->cfa.offset);
	return true;
}

/* Of a thread that is blocked, /proc gives no frame pointer. The function's own code may. */
static bool recover_fp(struct unwinder *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	const struct frame_site *site = &walker->site;
	struct unwind_state *state = &walker->state;
	uint32_t depth;
	uint64_t ignored;

	if (rule->cfa.kind != IS_REGISTER || rule->cfa.base != arch->fp ||
	    unwind_state_register(state, arch->fp, &ignored))
		return true;
	if (!site->code.table ||
	    !unwind_table_frame_depth(site->code.table, site->offset, site->exact, &depth))
		return false;
	unwind_state_set(state, arch->fp, state->registers.value[arch->sp] + depth);
	walker_start_guessing(walker);
	return fit_of(walker, rule, &ignored) != FIT_NONE;
}

bool guess_registers(struct unwinder *walker, const struct rule *rule)
{
	return (!walker->sp_is_guessed || recover_sp(walker, rule)) && recover_fp(walker, rule);
}

/* Assembly may, though its CFI counts from the stack pointer. */
static bool sets_frame_pointer(const struct unwinder *walker)
{
	const struct frame_site *site = &walker->site;
	const struct rule *rule = unwind_table_scanned(site->code.table, site->offset, site->exact);

	if (!rule || !rule->scan.from_record)
		return false;
	rule = rule_since(walker, site->code.table, site->offset - rule->scan.from_entry);
	return rule && rule->trace >= TRACE_LIKELY && rule_has_frame_record(rule, walker->arch);
}

bool guess_has_frame_record(const struct unwinder *walker, uint64_t address)
{
	const struct frame_site *site = &walker->site;
	const struct rule *rule = site->rule;

	if (site->code.is_generated) {
		const struct stack_walk *walk = walker->walk;
		bool answer;

		if (walk->has_frame_record &&
		    walk->has_frame_record(walk->context, address, site->exact, &answer))
			return answer;
		rule = trace_generated(walker, address, site->exact);
		return !lacks_frame_record(walker, rule);
	}
	if (rule_has_frame_record(rule, walker->arch) ||
	    (vec_last(walker->frames)->sp && frame_pointer_agrees(walker, rule)))
		return true;
	if (!site->code.table)
		return false;
	if (rule->kind != RULE_NONE && !rule->trace)
		return rule_saves_frame_record(rule, walker->arch) && sets_frame_pointer(walker);
	if (lacks_frame_record(walker, rule))
		return false;
	/* A file's functions are compiled alike, and the scan may take a block for one. */
	if (rule->trace >= TRACE_LIKELY && walker->frames->len > 1 &&
	    vec_last(walker->frames)[-1].owner == site->code.owner && !vec_last(walker->frames)->sp)
		return true;
	rule = unwind_table_scanned(site->code.table, site->offset, site->exact);
	return rule && rule->scan.from_record;
}
